"""One avatar on one stream. Each frame is computed once, and encoded once for each encoding."""

import logging
from typing import NamedTuple

from engines.backends.interface import Backend
from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.formats.ignored_content import format_names
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.resting import compute_resting_pose
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap
from engines.retarget.pipeline import FrameCosts, FramePipeline
from engines.synthesis.anchoring import LiveAnchor
from realtime.playback.actions import EmitAction, RetargetAction
from realtime.playback.crossfade import Crossfade
from realtime.playback.interpolation import interpolate_frames
from realtime.protocols.types import Face, Frame, OutputFrame, State
from realtime.runtime import clock
from realtime.streaming.frame_sink import FrameEncoder, FrameSink, OutputConfig
from realtime.streaming.idle_sampler import IdleSampler
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.style_cache import StyleSettings

log = logging.getLogger("signcast")
_RESUME_SECONDS, _STYLE_FADE_SECONDS = 0.2, 0.6
_MIN_IDLE_FADE_SECONDS = 0.5
# Estimated costs for each frame: of this class, of sampling and scheduling idle motion, and of anchoring.
_OVERHEAD_SECONDS, _IDLE_SECONDS, _ANCHOR_SECONDS = 6e-6, 45e-6, 80e-6
_LIVE = State.LIVE


class AvatarCosts(NamedTuple):
    """CPU seconds to retarget a source frame, to send an output frame, and to make and send an idle frame."""

    retarget: float = 0.0
    emit: float = 0.0
    idle: float = 0.0


class AvatarPipeline:
    """Feeds a `FramePipeline`, blends its results, and sends them to the sinks that share `config`."""

    def __init__(self, config: OutputConfig) -> None:
        self.config = config
        self.rig = self._get_output_rig(config.avatar) if config.avatar else None
        """The rig of the output frames; None while it is the rig of a source that has not connected."""
        self.sinks: dict[FrameEncoder, list[FrameSink]] = {}
        self.last_output: OutputFrame | None = None
        self.is_idle = False
        self.idle_sampler: IdleSampler | None = None
        self.time_offset = 0.0
        """Added to a queue's timestamps, so that they continue those of the idle frames."""
        self._idle_stance: Frame | None = None
        self._idle_posture: Pose | None = None
        self._idle_style = StyleSettings()  # That of `_idle_posture`.
        self._crossfade: Crossfade | None = None  # Into or out of the idle motion.
        self._anchor: LiveAnchor | None = None
        self._pipeline: FramePipeline | None = None
        self._face_map: FaceMap | None = None
        self._reported_lost: tuple[str, ...] = ()
        self._has_source_eyes = False
        self._other_frame_index: int | None = None  # Set if a queue also plays on this avatar's own rig.
        self._previous: Frame | None = None
        self._current: Frame | None = None
        self._rest_transition: tuple[Frame, Frame] | None = None
        self._resume_from: tuple[Frame, float] | None = None
        self._fade_from: tuple[AvatarPipeline, float] | None = None

    def list_sinks(self) -> list[FrameSink]:
        """Return every sink, whatever its encoding."""
        return [sink for sinks in self.sinks.values() for sink in sinks]

    def add_sink(self, sink: FrameSink) -> None:
        """Send later frames to `sink`."""
        self.sinks.setdefault(sink.encode, []).append(sink)

    def remove_sink(self, sink: FrameSink) -> None:
        """Stop sending frames to `sink`."""
        self.sinks[sink.encode].remove(sink)
        if not self.sinks[sink.encode]:
            del self.sinks[sink.encode]

    def estimate_costs(self, frame_costs: FrameCosts) -> AvatarCosts:
        """Return the costs with the current sinks."""
        if not self.sinks:
            return AvatarCosts()
        retarget_seconds = frame_costs.copy if self.config.method == "copy" else frame_costs.retarget
        style_seconds = frame_costs.style if self.config.style.style else 0
        joint_count = len(self.rig) if self.rig else 0
        emit_seconds = _OVERHEAD_SECONDS + sum(
            sinks[0].cost.encode_per_joint * joint_count + sinks[0].cost.send * len(sinks)
            for sinks in self.sinks.values()
        )
        retarget_seconds += style_seconds + _ANCHOR_SECONDS * self.config.anchor
        return AvatarCosts(retarget_seconds, emit_seconds, (emit_seconds + _IDLE_SECONDS) * self.config.idle)

    def is_retargeted_to(self, rig: Rig) -> bool:
        """Return whether it fully retargets to an avatar that has the skeleton of `rig`."""
        if not (self.rig and self.config.avatar and self.config.method == "full"):
            return False
        return rig.has_same_skeleton(self.config.avatar) or rig.has_same_skeleton(self.rig)

    def set_source(self, source: SourceHandle, face_names: tuple[str, ...], backend: Backend) -> bool:
        """Prepare for the frames of `source`, with `face_names`. Return whether `rig` has been replaced.

        This takes milliseconds, unless nothing has changed.
        """
        matches = (index for index, rig in enumerate(source.other_rigs) if self.is_retargeted_to(rig))
        self._other_frame_index = index = next(matches, None)
        signer = source.rig if index is None else source.other_rigs[index]
        is_rig_replaced = False
        if self._pipeline is None or self._pipeline.signer is not signer:
            self._pipeline = self._face_map = self._previous = self._current = None
            if is_rig_replaced := self.config.avatar is None:
                self.rig = self._get_output_rig(signer)
                self.last_output = self._rest_transition = self._resume_from = self._fade_from = None
                self.idle_sampler = self._idle_stance = self._crossfade = self._idle_posture = None
                self._idle_style = StyleSettings()
            assert self.rig is not None
            self._pipeline = FramePipeline(signer, self.rig, self.config.method, backend=backend)
            self._pipeline.set_style(*self.config.style)
            self._has_source_eyes = "leftEye" in signer.bones
        self._anchor = LiveAnchor(signer) if self.config.anchor and not source.is_anchored else None
        self._face_map = None
        if self.config.avatar and (face_names or self._has_source_eyes):
            face_map = FaceMap(face_names, signer, self._pipeline.avatar, self.config.avatar.face_names)
            self._face_map = face_map if face_names or face_map.names else None
            if face_map.lost and face_map.lost != self._reported_lost:
                log.warning("An avatar has no match for the face curves %s", format_names(face_map.lost))
            self._reported_lost = face_map.lost
        return is_rig_replaced

    def set_style(self, style: StyleSettings) -> None:
        """Fade to `style`."""
        self.config = self.config._replace(style=style)
        if self._pipeline:
            self._pipeline.set_style(*style)

    def fade_from(self, other: AvatarPipeline, now: float) -> None:
        """Start from the output of `other`, the sink's previous avatar, and cross-fade from it."""
        self.last_output, self._previous, self._current = other.last_output, other._previous, other._current
        self._fade_from, self._rest_transition = (other, now), other._rest_transition
        self.time_offset, self.is_idle, self._idle_stance = (
            other.time_offset,
            other.is_idle,
            other._idle_stance,
        )
        self._idle_posture, self._idle_style = other._idle_posture, other._idle_style

    def resume_from_last_output(self, now: float) -> None:
        """Blend from the last output to the frames that follow, which do not continue it."""
        if self.last_output and not (self.is_idle or self._crossfade):
            self._resume_from = self.last_output, now

    def start_idling(self, period: float, keeps_stance: bool) -> None:
        """Blend into idle frames `period` seconds apart; with `keeps_stance`, where the avatar stands."""
        self.is_idle, self._resume_from, self._fade_from = True, None, None
        self._idle_stance = self.last_output if keeps_stance and not self.config.anchor else None
        self._start_crossfade(period, _MIN_IDLE_FADE_SECONDS)

    def stop_idling(self, period: float, next_time: float | None) -> None:
        """Blend into frames `period` seconds apart. Offset them if the first one's `next_time` is given."""
        self.is_idle, self.time_offset = False, 0.0
        if self.last_output and next_time is not None:
            self.time_offset = self.last_output.time + period - next_time
        self._start_crossfade(period, _RESUME_SECONDS)

    def update_idle_posture(self, backend: Backend, period: float) -> bool:
        """Blend idle frames `period` seconds apart to the current style's posture, unless they have it.

        Return whether it changed, which takes milliseconds.
        """
        if (style := self.config.style) == self._idle_style or not (self.idle_sampler and self.rig):
            return False
        self._idle_style = style
        self._idle_posture = (
            self.idle_sampler.compute_posture(self.rig, style, backend) if style.style else None
        )
        self._start_crossfade(period, _STYLE_FADE_SECONDS)
        return True

    def send_idle_frame(self, seconds: float, elapsed_seconds: float) -> None:
        """Send the idle motion at `seconds`, stamped `elapsed_seconds` after the last output."""
        if self.idle_sampler:
            frame = self.idle_sampler.sample_frame(seconds, self._idle_stance, self._idle_posture)
            frame = self._apply_crossfade(frame)
            time = self.last_output.time + elapsed_seconds if self.last_output else 0.0
            self.send_output(OutputFrame(time, frame.values, frame.face, State.RESTING, 0.0))

    def write_frame(self, action: RetargetAction, batch: list[FramePipeline]) -> None:
        """Write the action's frame to the pipeline's slot, and append the pipeline to `batch`."""
        if pipeline := self._pipeline:
            if action.dt is None:
                pipeline.reset()
            frame = action.frame if (index := self._other_frame_index) is None else action.other_frames[index]
            if self._anchor:
                frame = Frame.from_pose(frame.time, self._anchor.anchor_pose(frame.pose, action.dt))
            pipeline.write_frame(frame.values, action.dt or 0.0)
            batch.append(pipeline)

    def read_frame(self, action: RetargetAction) -> None:
        """Store the retargeted result of `action`, once its batch has run."""
        if (pipeline := self._pipeline) is None:
            return
        source = action.frame if (index := self._other_frame_index) is None else action.other_frames[index]
        values, face = pipeline.read_frame(), source.face
        self._previous = self._current
        if values is None:
            pipeline.reset()  # The avatar holds, and the state that produced a NaN is cleared.
            return
        if face_map := self._face_map:
            # Reading gaze from eye bones needs unit rotations.
            source_pose = source.pose if self._has_source_eyes else _view_as_pose(source.values)
            weights = face_map.apply(face.weights, source_pose, _view_as_pose(values))
            face = Face(face_map.names, weights, face_map.lost)
        self._current = Frame(source.time, values, face)

    def build_output(self, action: EmitAction, now: float) -> OutputFrame | None:
        """Return the frame for `action`; None if the avatar was added since the frames that it needs."""
        if (frame := self._current) is None:
            return None
        if action.fraction != 1:
            if self._previous is None:
                return None
            frame = interpolate_frames(self._previous, frame, action.fraction)
        state = _LIVE
        if self._fade_from:
            other, started = self._fade_from
            if other.last_output and (fraction := (now - started) / _STYLE_FADE_SECONDS) < 1:
                frame = interpolate_frames(other.last_output, frame, smoothstep(fraction))
            else:
                self._fade_from = None
        if self._resume_from:
            start, started = self._resume_from
            # `started` can be the end of the batch window, which is later than `now`.
            if (fraction := max(now - started, 0.0) / _RESUME_SECONDS) < 1:
                frame, state = interpolate_frames(start, frame, smoothstep(fraction)), State.RESUMING
            else:
                self._resume_from = None
        if self._crossfade:
            frame, state = self._apply_crossfade(frame), State.RESUMING
        time = action.time + self.time_offset
        return OutputFrame(time, frame.values, frame.face, state, (now - action.arrived) * 1000)

    def prepare_rest_pose(self) -> None:
        """Compute the pose that `send_stalled_frame` eases to from the last output."""
        if (held_frame := self.last_output) and self.rig and not self.is_idle:
            adapter = HumanoidAdapter(self.rig)
            pose = adapter.from_humanoid(compute_resting_pose(adapter.to_humanoid(held_frame.pose)))
            face = held_frame.face._replace(weights=held_frame.face.weights * 0)
            self._rest_transition = held_frame, Frame.from_pose(held_frame.time, pose, face)

    def send_stalled_frame(self, time: float, rest_fraction: float) -> None:
        """Send the held pose (`rest_fraction` 0), the rest pose (1) or a blend, stamped `time`."""
        frame: Frame | None = self.last_output
        if rest_fraction and self._rest_transition:
            frame = interpolate_frames(*self._rest_transition, smoothstep(rest_fraction))
        if frame and not self.is_idle:
            if rest_fraction:
                self._crossfade = None
            state = State.STALLED if rest_fraction < 1 else State.RESTING
            self.send_output(OutputFrame(time + self.time_offset, frame.values, frame.face, state, 0.0))

    def send_output(self, output: OutputFrame) -> float:
        """Encode `output` and send it to every sink. Return the seconds that encoding took."""
        self.last_output, encode_seconds = output, 0.0
        for encode, sinks in self.sinks.items():
            started = clock.now()
            encoded = encode(output)
            encode_seconds += clock.now() - started
            for sink in sinks:
                sink.send_frame(output, encoded)
        return encode_seconds

    def _start_crossfade(self, period: float, min_seconds: float) -> None:
        if self.last_output and self.rig:
            self._crossfade = Crossfade(self.last_output, self.rig, period, min_seconds)

    def _apply_crossfade(self, frame: Frame) -> Frame:
        if crossfade := self._crossfade:
            frame = crossfade.blend_frame(frame)
            self._crossfade = None if crossfade.is_complete else crossfade
        return frame

    def _get_output_rig(self, rig: Rig) -> Rig:
        return rig.normalized if self.config.normalized else rig


def _view_as_pose(values: Array) -> Pose:
    return Pose(values[3:].reshape(-1, 4), values[:3])
