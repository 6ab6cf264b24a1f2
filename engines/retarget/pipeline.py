"""One stream's path from a signer's rig to an avatar's rig. Live frames, batches and clips all take it."""

import math
import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from engines.backends.factory import get_default_backend
from engines.backends.interface import Backend
from engines.common.types import METHODS, Array, Method
from engines.geometry.skin_shape import build_rig_shapes
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.rig import Rig
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.retarget import frame_stages
from engines.retarget.tensor_names import PREPARE_INPUTS
from engines.style.encoding import Style, encode_style
from engines.style.layout import CHANNELS, build_blank_inputs, build_version_1_inputs
from engines.style.presets import get_built_in_style
from engines.style.styler import Styler

StyleSource = Style | Clip | str | None
"""An encoded style, a reference clip, the name of a built-in style, or None for no style."""
_STRENGTHS = {"full": (1, 1), "network": (1, 0), "solver": (0, 1)}  # the network's and the closing step's
_MIN_DT = 1e-4
_TIMED_BATCH_SIZE, _TIMED_BATCH_COUNT = 16, 5


def resolve_style(style: StyleSource, backend: Backend) -> Style | None:
    """Return `style`, encoded with the style weights of `backend`."""
    if isinstance(style, str):
        return get_built_in_style(style, backend.style_weights)
    return encode_style(style, backend.style_weights) if isinstance(style, Clip) else style


class FramePipeline:
    """A stream's slot on a backend. A frame is `write_frame`, then `retarget_batch`, then `read_frame`.

    Args:
        method: "full"; "network", without the closing step; "solver", without the network; or "copy",
            rest-aligned rotations as engines retarget them.
        style: a reference clip, or the name of a built-in style.
        style_strength: from 0 to 1.
        plain_style: styles the whole body, legs and palms included, for motion that is not signing.
    """

    def __init__(
        self,
        signer: Rig,
        avatar: Rig,
        method: Method = "full",
        *,
        backend: Backend | None = None,
        style: StyleSource = None,
        style_strength: float = 1.0,
        plain_style: bool = False,
    ) -> None:
        if method not in METHODS:
            raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
        self.signer, self.avatar, self.backend = signer, avatar, backend or get_default_backend()
        self.slot = slot = self.backend.allocate_slot()
        # Twist and helper joints have the same meaning only on the same skeleton.
        self._is_corrected, self._is_same_skeleton = method != "copy", signer.has_same_skeleton(avatar)
        adapts_to_body = self._is_corrected and not self._is_same_skeleton
        slot.write_tensors(frame_stages.build_source_tensors(signer))
        slot.write_tensors(frame_stages.build_avatar_tensors(signer, avatar, adapts_to_body=adapts_to_body))
        self._source_frame, self._avatar_frame = (
            self._map_frame("source_frame", signer),
            self._map_frame("avatar_frame", avatar),
        )
        self._rate = slot.map_tensor("rate", 1)
        self._initial_state: frame_stages.Tensors = {}
        if self._is_corrected:
            slot.write_tensors(pair := self._prepare_pair(method))
            self._initial_state = {name: pair[name].copy() for name in ("state", "unlike")}
        self._styler, self._style_strength, self._is_started = Styler(slot), 0.0, False
        self._is_styled_first = False
        self._bind_stages(is_styled=False)
        self.set_style(style, style_strength, plain_style)

    def set_style(self, style: StyleSource, strength: float = 1.0, plain: bool = False) -> None:
        """Change the style. In mid-stream, it fades from the previous one."""
        self._styler.set_style(resolve_style(style, self.backend), strength, plain)
        if self._styler.is_active and not self._is_styled:
            if not self._styler.has_tensors:
                self._is_styled_first = frame_stages.has_version_1_style(self.backend.style_weights)
                self._styler.allocate_tensors(
                    build_version_1_inputs(self.signer)
                    if self._is_styled_first
                    else build_blank_inputs(self._get_skinned_rigs()[1])
                )
            self._bind_stages(is_styled=True)

    def rehearse(self, clip: Clip) -> None:
        """Measure the signer's own style on `clip`. A style that starts after this, or after a `reset`, is
        complete from its first frame, instead of settling as the signer is observed."""
        self._styler.rehearse(encode_style(clip, self.backend.style_weights))

    def reset(self) -> None:
        """Discard past frames, as before a new clip."""
        self._is_started = False
        self._styler.reset()

    def write_frame(self, values: Array, dt: float) -> None:
        """Set the next frame, `dt` seconds after the previous one.

        `values` [3 + 4 * joints] holds the root's position and then the local rotations, which must be
        finite and not zero.
        """
        self._source_frame[:] = values
        if dt < _MIN_DT:
            dt = _MIN_DT
        if self._is_started:
            self._rate[0] = 1 / dt
        else:
            self.slot.write_tensors(self._initial_state)
            self._rate[0] = dt = self._style_strength = 0.0
            self._is_started = True
        if self._is_styled:
            self._advance_style(dt)

    def read_frame(self) -> Array | None:
        """Return a float32 copy of the last result, laid out as `write_frame`'s; None if it is not finite."""
        values = self._avatar_frame.copy()
        return values if values.dot(values) < math.inf else None

    def _map_frame(self, name: str, rig: Rig) -> Array:
        """Return the part of a padded frame that belongs to `rig`."""
        values = self.slot.map_tensor(name, 3 + 4 * frame_stages.select_joint_capacity(rig))
        values[3:].reshape(-1, 4)[:] = quat.IDENTITY
        return values[: 3 + 4 * len(rig)]

    def _get_skinned_rigs(self) -> tuple[Rig, Rig]:
        """Return the signer and the avatar. On the same proportions, a known skin replaces an estimate."""
        signer, avatar = self.signer, self.avatar
        if not signer.body.has_same_proportions(avatar.body):
            return signer, avatar
        signer = signer if signer.skin else avatar
        return signer, avatar if avatar.skin else signer

    def _prepare_pair(self, method: Method) -> frame_stages.Tensors:
        """Return the retargeting graph's constants and initial state, for this signer and avatar."""
        signer, avatar = self._get_skinned_rigs()
        shapes = [*build_rig_shapes(signer), *build_rig_shapes(avatar)]
        inputs = zip(PREPARE_INPUTS, [*shapes, np.array([_STRENGTHS[method]], np.float32)], strict=True)
        return self.backend.run_setup_model(
            frame_stages.get_prepare_model(self.backend.weights), dict(inputs)
        )

    def _bind_stages(self, is_styled: bool) -> None:
        self.slot.bind_stages(
            frame_stages.build_stages(
                self.backend,
                self.signer,
                self.avatar,
                is_corrected=self._is_corrected,
                is_styled=is_styled,
                is_same_skeleton=self._is_same_skeleton,
            )
        )
        self._is_styled = is_styled

    def _advance_style(self, dt: float) -> None:
        if self._styler.is_active:
            self._styler.advance(dt)
        else:
            self._bind_stages(is_styled=False)
        strength = self._styler.strength
        if self._is_corrected and self._is_styled_first and strength != self._style_strength:
            # A styled body always differs from the signer's, so its hands are kept out of its skin.
            self.slot.write_tensors({"unlike": np.maximum(self._initial_state["unlike"], strength)})
            self._style_strength = strength


def retarget_batch(pipelines: Sequence[FramePipeline]) -> None:
    """Compute the written frame of each of `pipelines`, which are distinct and share a backend."""
    if pipelines:
        pipelines[0].backend.run_batch([pipeline.slot for pipeline in pipelines])


class FrameCosts(NamedTuple):
    """CPU seconds for each frame of a batch."""

    copy: float
    retarget: float
    style: float
    """In addition to either of the others."""


@cache
def precompile_graphs(backend: Backend) -> None:
    """Fill `backend`'s disk cache, if it has one, with every graph that a pipeline may need."""
    models = [*frame_stages.list_models(backend), frame_stages.get_prepare_model(backend.weights)]
    backend.precompile_models(models)


def warm_up_backend(backend: Backend) -> FrameCosts:
    """Load every graph that a stream on `backend` may need, and measure the cost of a frame."""
    precompile_graphs(backend)
    for model in frame_stages.list_models(backend):
        backend.load_model(model)
    signer, avatar = build_rig(SIGNER), build_rig(AVATAR)
    rest_frame = np.concatenate([signer.standing_root, signer.rest_rotations], axis=None)

    def measure_frame_seconds(method: Method, style: Style | None = None) -> float:
        batch = [
            FramePipeline(signer, avatar, method, backend=backend, style=style)
            for _ in range(_TIMED_BATCH_SIZE)
        ]
        durations = []
        for _ in range(_TIMED_BATCH_COUNT):
            start = time.perf_counter()
            for pipeline in batch:
                pipeline.write_frame(rest_frame, 1 / 60)
            retarget_batch(batch)
            durations.append(time.perf_counter() - start)
        return min(durations) / len(batch)

    copy, full = measure_frame_seconds("copy"), measure_frame_seconds("full")
    styled = measure_frame_seconds("copy", Style(np.ones((3, 2 * CHANNELS), np.float32)))
    return FrameCosts(copy, full, max(styled - copy, 0))
