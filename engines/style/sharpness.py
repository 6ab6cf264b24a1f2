"""Makes a wrist start and stop more or less sharply, with a shelving filter.

For the position p and its recent mean m, the offset is g (p - m). With g < 0 a wrist eases in and out, and
with g > 0 it leaves at once and stops dead. The offset lies along the recent path, and vanishes in a hold.
"""

from torch import Tensor

_MEAN_SECONDS = 0.05
_GAIN_PER_LOG_RATIO, _GAIN_RANGE = 1.6, (-0.6, 0.6)


def compute_sharpness_offsets(
    steps: Tensor, dt: Tensor, log_ratio: Tensor, lags: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the offsets and the next `lags`, p - m, for wrists that have moved by `steps` in `dt` seconds.

    All but `dt` and `log_ratio` [B, 1, 1], the style's sharpness over the signer's, are [B, 2, 3].
    """
    decay = (dt * (-0.5 / _MEAN_SECONDS)).exp()
    lags = (lags * decay + steps) * decay  # On average, a step is half a frame old.
    return lags * (log_ratio * _GAIN_PER_LOG_RATIO).clamp(*_GAIN_RANGE), lags
