"""The flow's losses. They need no labels or pairs, since style is defined as what is constant through a
clip."""

from typing import NamedTuple

import torch
from torch import Tensor

from engines.style.adain import Moments
from engines.style.layout import CHANNELS, FPS, compute_style_statistics
from engines.style.network import StyleNetwork

LOSS_WEIGHTS = {"style": 2.0, "content": 0.6, "recovery": 1.0, "movement": 2.0, "likelihood": 0.01}
_DEVIATION_WEIGHT = 0.25  # Low, because much of a clip's deviation is content.
_MIN_MOVEMENT = 0.01  # In arm lengths or radians. Smaller movement is treated as none.


class StyleBatch(NamedTuple):
    """Windows of channels, [B, WINDOW, channels]."""

    original: Tensor
    perturbed: Tensor
    """The original, in a synthetic style."""
    reference: Tensor
    """Frames sampled from the whole of the original's clip."""
    unrelated: Tensor
    """From another clip."""
    strides: Tensor
    """[2 * B, 1, 1]: the stride in frames of each original window, then of each unrelated window."""


def compute_losses(network: StyleNetwork, batch: StyleBatch) -> dict[str, Tensor]:
    """Transfer the reference's style to the perturbed and the unrelated windows of `batch`, and return the
    losses by name."""
    flow, adain, count = network.flow, network.adain, len(batch.original)
    contents, references = slice(2 * count), slice(2 * count, None)
    flow.fold_matrices()
    channels = torch.cat([batch.perturbed, batch.unrelated, batch.reference])
    positions, history = network.compute_positions(channels), flow.create_history(channels)
    context = flow.read_positions(positions)
    latent, scales = flow(channels, context, history)

    style = _compute_window_statistics(
        adain.compute_reference_moments(latent[references], positions[references])
    )
    moments = adain.compute_moments(latent[contents], positions[contents])
    style = tuple(part.repeat(2, 1, 1) for part in style)
    exchanged = adain.transfer_windows(latent[contents], moments, batch.strides / FPS, style)
    recovered, styled = flow.inverse(exchanged, context[contents], history).split(count)

    errors = recovered - batch.original
    content_positions, styled_positions = positions[count : 2 * count], network.compute_positions(styled)
    elevation_error = (
        (adain.compute_raised_weights(styled_positions) - adain.compute_raised_weights(content_positions))
        .abs()
        .mean()
    )
    target_moments = adain.compute_reference_moments(batch.reference, positions[references])
    return {
        "style": _compute_style_distance(adain.compute_moments(styled, content_positions), target_moments),
        "content": elevation_error
        + _compute_cosine_distance(content_positions.diff(dim=1), styled_positions.diff(dim=1)),
        "recovery": errors.abs().mean(),
        "movement": 4 * (errors.diff(dim=1) / batch.strides[:count]).abs().mean(),
        "likelihood": (0.5 * latent.square().sum(dim=-1) - flow.compute_log_determinant(scales)).mean()
        / CHANNELS,
    }


def _compute_window_statistics(moments: Moments) -> Moments:
    return compute_style_statistics(*(moment.mean(dim=1, keepdim=True) for moment in moments))


def _compute_style_distance(a: Moments, b: Moments) -> Tensor:
    """Return the distance between the means and deviations of `a` and `b`, weighted by both confidences."""
    (mean_a, variance_a, confidence_a), (mean_b, variance_b, confidence_b) = (
        _compute_window_statistics(a),
        _compute_window_statistics(b),
    )
    deviations = (variance_a + _MIN_MOVEMENT**2).sqrt() - (variance_b + _MIN_MOVEMENT**2).sqrt()
    distances, confidence = (
        (mean_a - mean_b).abs() + _DEVIATION_WEIGHT * deviations.abs(),
        confidence_a * confidence_b,
    )
    return (distances * confidence).sum() / confidence.sum()


def _compute_cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    """Return 1 minus the correlation of the velocities `a` and `b`, which is independent of their
    magnitude."""
    cross, square_a, square_b = (
        (x * y).mean(dim=(1, 2)) + _MIN_MOVEMENT**2 for x, y in ((a, b), (a, a), (b, b))
    )
    return (1 - cross / (square_a * square_b).sqrt()).mean()
