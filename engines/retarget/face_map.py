"""Maps a source's face weights and gaze to an avatar's blend shapes, expressions or bones."""

from collections.abc import Sequence

import numpy as np

from engines.common.types import Array
from engines.face.matrix import build_matrix, find_channel_shapes, find_equivalent_shapes
from engines.face.meaning import ShapeMeaning, get_channel_size
from engines.face.names import GAZE_PITCH, GAZE_YAW, JAW_OPEN_RADIANS, normalize_face_name
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.motion.rig import Rig

# Each bone's rotation vector at a weight of 1, in canonical axes.
_BONE_ROTATIONS: dict[str, tuple[str, Array]] = {"jawOpen": ("jaw", quat.X * JAW_OPEN_RADIANS)}
for _side, _outward in (("Left", 1), ("Right", -1)):
    _rotation_vectors = {"Down": quat.X * GAZE_PITCH, "Up": -quat.X * GAZE_PITCH}
    _rotation_vectors |= {"Out": quat.Y * GAZE_YAW * _outward, "In": -quat.Y * GAZE_YAW * _outward}
    _BONE_ROTATIONS |= {
        f"eyeLook{direction}{_side}": (f"{_side.lower()}Eye", rotation)
        for direction, rotation in _rotation_vectors.items()
    }
_GAZE_NAMES = [name for name in _BONE_ROTATIONS if name != "jawOpen"]
_EYES = ("leftEye", "rightEye")


class FaceMap:
    """A linear map from the source weights `names` to the avatar's blend shapes `shapes`, jaw and eyes.

    If `shapes` is empty the weights pass through unchanged, since the avatar may have unlisted blend shapes.

    Attributes:
        names: the names of the output weights.
        lost: the source's names that have no effect on the avatar.
        carried_fractions: by source name, the fraction of its meaning that `shapes` and the bones show.
    """

    def __init__(self, names: Sequence[str], signer: Rig, avatar: Rig, shapes: Sequence[str]) -> None:
        self.source_names, self._signer = tuple(names), signer
        curves = {name: signer.face_semantics.get_meaning(name) for name in names}
        targets = {shape: avatar.face_semantics.get_meaning(shape) for shape in shapes}
        channel_shapes = find_channel_shapes(targets)
        # The source has eye bones, and the avatar can show gaze only with blend shapes.
        self._derives_gaze = (
            all(eye in signer.bones and eye not in avatar.bones for eye in _EYES)
            and not any(name in meaning.weights for meaning in curves.values() for name in _GAZE_NAMES)
            and any(name in channel_shapes for name in _GAZE_NAMES)
        )
        inputs = [*names, *_GAZE_NAMES * self._derives_gaze]
        curves |= {name: ShapeMeaning({name: 1}, "name") for name in inputs[len(names) :]}
        equivalents = find_equivalent_shapes(curves, targets)
        needs_bones = any("cc_base" in name.lower() for name in avatar.names) or (
            "browraiseinnerleft" in map(normalize_face_name, shapes)
        )
        bones = [bone for bone in ("jaw", *_EYES) if bone in avatar.bones and signer is not avatar]
        rows: list[dict[str, float]] = [{equivalents[n]: 1} if n in equivalents else {} for n in inputs]
        rotations = np.zeros((len(inputs), len(bones), 3))
        fractions = dict.fromkeys(inputs, 0.0) | dict.fromkeys(equivalents, 1.0)
        for name, row, row_rotations in zip(inputs, rows, rotations, strict=True):
            weights = {} if curves[name].part_of in curves else curves[name].weights
            total_weight = sum(get_channel_size(channel) * gain for channel, gain in weights.items())
            for channel, gain in weights.items():
                mapped_shapes = {} if name in equivalents else channel_shapes.get(channel, {})
                for shape, weight in mapped_shapes.items():
                    row[shape] = row.get(shape, 0) + gain * weight
                bone, rotation = _BONE_ROTATIONS.get(channel, ("", 0))
                if bone in bones and (needs_bones or not (name in equivalents or mapped_shapes)):
                    row_rotations[bones.index(bone)] += gain * rotation
                if name not in equivalents and (mapped_shapes or bone in bones):
                    fractions[name] += get_channel_size(channel) * gain / total_weight
        self.carried_fractions = {
            name: min(max(fractions[name], fractions.get(curves[name].part_of, 0)), 1) for name in names
        }
        self.lost = tuple(name for name in names if shapes and not self.carried_fractions[name])
        driven_shapes = {*equivalents.values()}
        parts = {s: m.part_of for s, m in targets.items() if m.part_of and s not in driven_shapes}
        for row in rows:
            row |= {part: row[main_shape] for part, main_shape in parts.items() if main_shape in row}
        self._matrix: Array | None
        self.names, self._matrix = build_matrix(rows) if shapes else (self.source_names, None)
        is_rotated = np.abs(rotations).sum(axis=(0, 2)) > 0
        self._joints = [
            avatar.bones[bone] for bone, is_used in zip(bones, is_rotated, strict=True) if is_used
        ]
        to_joint_space = quat.inverse(
            quat.multiply(avatar.upright, avatar.rest_world_rotations[self._joints])
        )
        self._rotation_vectors, self._rest_rotations = (
            quat.rotate(to_joint_space, rotations[:, is_rotated]),
            avatar.rest_rotations[self._joints],
        )

    def apply(self, weights: Array, source: Pose, result: Pose) -> Array:
        """Return the avatar's weights [..., names] for the source's `weights` and pose `source`.

        The jaw and eye rotations of `result`, the avatar's pose, are overwritten.
        """
        if self._derives_gaze:
            weights = np.concatenate([weights, self._compute_gaze_weights(source)], axis=-1)
        if self._joints:
            rotations = quat.from_rotation_vector(np.tensordot(weights.clip(0, 1), self._rotation_vectors, 1))
            result.rotations[..., self._joints, :] = quat.multiply(self._rest_rotations, rotations)
        if self._matrix is None:
            return weights
        return (weights @ self._matrix).clip(-1, 1)

    def _compute_gaze_weights(self, source: Pose) -> Array:
        rig = self._signer
        eyes = [rig.bones[_BONE_ROTATIONS[gaze_name][0]] for gaze_name in _GAZE_NAMES]
        rotations = quat.multiply(quat.inverse(rig.rest_rotations[eyes]), source.rotations[..., eyes, :])
        vectors = quat.rotate(
            quat.multiply(rig.upright, rig.rest_world_rotations[eyes]),
            2 * rotations[..., :3] * rotations[..., 3:],
        )
        full_rotations = np.array([_BONE_ROTATIONS[gaze_name][1] for gaze_name in _GAZE_NAMES])
        return (np.vecdot(vectors, full_rotations) / np.vecdot(full_rotations, full_rotations)).clip(0, 1)
