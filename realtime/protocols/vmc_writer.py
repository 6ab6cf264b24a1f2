"""Writes VMC frames. The datagrams are built once; a frame only fills in their floats."""

from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.names import ARKIT, VRM0_EXPRESSION, normalize_face_name
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from realtime.protocols import osc, vmc
from realtime.protocols.types import FLOAT32, Face
from realtime.protocols.vmc import FLIP, UNITY_NAME, capitalize_name

_FLIP_Z = np.array([1.0, 1, -1, -1, -1, 1, 1])
_PERFECT_SYNC = {normalize_face_name(name): capitalize_name(name) for name in ARKIT}


class Dialect(NamedTuple):
    """The conventions that VMC leaves to each receiver; see docs/vmc-apps.md."""

    bones: Literal["normalized", "raw"] = "normalized"
    thumbs: Literal["unity", "vrm1"] = "unity"
    face: Literal["avatar", "arkit"] = "avatar"


class VmcWriter:
    """Encodes poses of `rig.normalized`. Receivers apply bone positions, so the real offsets are sent."""

    def __init__(self, rig: Rig, dialect: Dialect | None = None) -> None:
        self._dialect, bones = dialect or Dialect(), rig.normalized.names
        is_vrm1 = self._dialect.thumbs == "vrm1"
        self._names = [capitalize_name(bone) if is_vrm1 else UNITY_NAME[bone] for bone in bones]
        self._raw_bones = _RawBones(rig) if self._dialect.bones == "raw" else None
        flip = self._raw_bones.flip if self._raw_bones else FLIP
        self._offsets = (self._raw_bones or rig.normalized).offsets * flip[:3]
        self._signs = np.append(flip[:3], np.tile(flip[3:], len(bones))).astype(FLOAT32)
        self._build_template(())

    def write(self, time: float, pose: Pose, face: Face) -> list[bytes]:
        """Return the datagrams of `pose` and `face`, with `time` in seconds as T."""
        return self.write_values(time, np.concatenate((pose.root, pose.rotations), axis=None), face)

    def write_values(self, time: float, values: Array, face: Face) -> list[bytes]:
        """As `write`, for `values` [3 + 4 * bones]: the root, then unit rotations."""
        if face.names != self._face_names:
            self._build_template(face.names)
        if self._raw_bones:
            values = self._raw_bones.convert_values(values)
        self._floats[self._pose_indices] = values * self._signs
        if face.names:
            self._floats[self._face_indices] = face.weights
        self._floats[-1] = time
        data = self._floats.tobytes()
        return [data[span] for span in self._spans]

    def _build_template(self, face_names: tuple[str, ...]) -> None:
        # OSC aligns arguments to 4 bytes, so the floats are the words in which two fill values differ.
        zeros, ones = (self._build_datagrams(face_names, fill_value) for fill_value in (0.0, 1.0))
        words, other_words = (np.frombuffer(b"".join(datagrams), ">u4") for datagrams in (zeros, ones))
        indices, bone_value_count = np.flatnonzero(words != other_words), 7 * len(self._names)
        bone_indices, self._face_indices = (
            indices[:bone_value_count].reshape(-1, 7),
            indices[bone_value_count:],
        )
        self._pose_indices = np.append(bone_indices[0, :3], bone_indices[:, 3:])
        self._floats = words.copy().view(">f4")
        self._floats[bone_indices[:, :3]] = self._offsets
        self._spans = [slice(*span) for span in pairwise(accumulate(map(len, zeros), initial=0))]
        self._face_names = face_names

    def _build_datagrams(self, face_names: tuple[str, ...], fill_value: float) -> list[bytes]:
        def build_message(address: str, *arguments: object) -> bytes:
            return osc.build_message(address, vmc.VALUE_TYPES[address], *arguments)

        messages = [build_message(vmc.ROOT, "root", 0, 0, 0, 0, 0, 0, 1)]
        messages += [build_message(vmc.BONE, name, *[fill_value] * 7) for name in self._names]
        messages += [build_message(vmc.BLEND, self._map_face_name(name), fill_value) for name in face_names]
        return osc.pack_bundles(
            [
                *messages,
                osc.build_message(vmc.APPLY),
                osc.build_message(vmc.OK, "i", 1),
                osc.build_message(vmc.TIME, "f", 0),
            ]
        )

    def _map_face_name(self, name: str) -> str:
        if self._dialect.face == "arkit":
            return _PERFECT_SYNC.get(normalize_face_name(name), name)
        return VRM0_EXPRESSION.get(name, name)  # VMC requires these, whatever the model's version.


class _RawBones:
    """The humanoid bones in the file's own axes. Other joints cannot be sent, so they stay at rest."""

    def __init__(self, rig: Rig) -> None:
        self._from_normalized, self._to_rig = HumanoidAdapter(rig.normalized), HumanoidAdapter(rig)
        self._joints = [rig.bones[bone] for bone in rig.normalized.names]
        self._metres_per_unit, hips = rig.metres_per_unit, rig.bones["hips"]
        self.offsets = rig.offsets[self._joints] * self._metres_per_unit
        parent_rotation = quat.append_row(rig.rest_world_rotations, quat.IDENTITY)[rig.parents[hips]]
        self._world_to_parent, self._rest_root = quat.to_matrix(parent_rotation), rig.rest_positions[hips]
        # Importers flip whichever axis leaves the model facing +Z, and VRM 0.x faces -Z.
        self.flip = _FLIP_Z if quat.rotate(rig.upright, quat.Z)[2] < -0.5 else FLIP

    def convert_values(self, values: Array) -> Array:
        """Convert a flat normalized pose. The root becomes the hips' position in their parent's frame."""
        pose = Pose(values[3:].reshape(-1, 4).astype(float), values[:3].astype(float))
        rotations, root = self._to_rig.from_humanoid(self._from_normalized.to_humanoid(pose))
        displacement = (root - self._rest_root) @ self._world_to_parent * self._metres_per_unit
        return np.concatenate((self.offsets[0] + displacement, rotations[self._joints]), axis=None)
