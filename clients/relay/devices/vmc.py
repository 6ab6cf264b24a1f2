"""A VMC sender, as a device: a whole body, or only fingers or expressions."""

import math

import numpy as np

from clients.relay.devices.capture import Capture
from clients.relay.devices.glove_skeleton import GloveSkeleton
from engines.common.errors import SigncastError
from engines.motion.adapter import HumanoidAdapter
from engines.motion.humanoid import SIDES
from engines.motion.rig import Rig
from realtime.protocols import osc, vmc
from realtime.protocols.osc_reader import RawFrames
from realtime.protocols.vmc_reader import VmcReader
from realtime.protocols.vmc_skeleton import VmcSkeleton

_BONE_TIMEOUT_SECONDS = 0.1


class VmcDecoder:
    """Decodes VMC messages. `signer` is the sender's rig, if known."""

    def __init__(self, signer: Rig | None = None) -> None:
        self._reader, self._gloves = VmcReader(signer), GloveSkeleton()
        self._rig_and_adapter: tuple[Rig, HumanoidAdapter] | None = None
        self._lacked_body = False
        self._bone_frame_time, self._clock_offset = -math.inf, 0.0

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the captures that `datagram`, received at `now`, completes."""
        captures: list[Capture] = []
        last_error = None
        for message in osc.read_messages(datagram):
            try:
                if raw_frames := self._reader.feed(message, now):
                    self._bone_frame_time, self._clock_offset = now, raw_frames.times[0] - now
                    captures += self._build_captures(raw_frames)
                elif message.header.address == vmc.APPLY:
                    captures += self._build_face_captures(now)
            except SigncastError as error:
                last_error = error  # Later messages may start the next frame.
        if last_error:
            raise last_error
        return captures

    def _build_face_captures(self, now: float) -> list[Capture]:
        """Return the expressions as a frame, unless frames of bones carry them."""
        if self._reader.pending or now - self._bone_frame_time < _BONE_TIMEOUT_SECONDS:
            return []
        face = self._reader.get_face_weights()
        return [Capture("", now + self._clock_offset, face=face)] if face else []

    def _build_captures(self, raw_frames: RawFrames) -> list[Capture]:
        try:
            rig = raw_frames.skeleton.get_rig()
        except SigncastError as error:
            # The first frame may be incomplete only because the relay started in the middle of it.
            is_partial_sender, self._lacked_body = self._lacked_body, True
            return [self._build_partial_capture(raw_frames, error)] if is_partial_sender else []
        self._lacked_body = False
        (frame,) = self._reader.decode_frames(raw_frames)
        if self._rig_and_adapter is None or self._rig_and_adapter[0] is not rig:
            self._rig_and_adapter = rig, HumanoidAdapter(rig)
        hands = tuple(f"{side}IndexProximal" in rig.bones for side in SIDES)
        weights = dict(zip(frame.face.names, frame.face.weights.tolist(), strict=True))
        return [
            Capture("", frame.time, rig, self._rig_and_adapter[1].to_humanoid(frame.pose), weights, hands)
        ]

    def _build_partial_capture(self, raw_frames: RawFrames, body_error: SigncastError) -> Capture:
        """Return the fingers and the face of a frame that has no usable body, or raise if it has neither."""
        assert isinstance(raw_frames.skeleton, VmcSkeleton)
        values, face = np.frombuffer(raw_frames.data, ">f4"), self._reader.get_face_weights()
        transforms = values[: len(values) - len(raw_frames.face_names)].reshape(-1, 7) * vmc.FLIP
        bones = {bone: transforms[row] for bone, row in raw_frames.skeleton.rows.items()}
        try:
            capture = self._gloves.build_capture("", raw_frames.times[0], bones)
        except SigncastError:
            if not face and "hips" not in bones:
                raise
            capture = Capture("", raw_frames.times[0])
        if not (capture.pose or face):
            raise body_error.with_traceback(None)
        return capture._replace(face=face, body_error=str(body_error))
