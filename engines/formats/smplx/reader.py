"""Converts a file of SMPL-X parameters to a clip."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import prefix_errors, read_file
from engines.common.json_codec import decode_settings
from engines.common.types import Array
from engines.face.names import JAW_OPEN_RADIANS
from engines.formats import limits
from engines.formats.smplx.arrays import JsonArrays, NumpyArrays
from engines.formats.smplx.layouts import SmplxParameters, read_parameters
from engines.formats.smplx.model import get_model_path, load_model_body
from engines.formats.smplx.skeleton import BONE_JOINTS, FINGER_JOINTS, PARENTS, SmplxBody, build_average_body
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import SIDES
from engines.motion.kinematics import Tree
from engines.motion.skeleton import Skeleton

SETTINGS_FILE_NAME = "smplx.json"
_MIN_FPS, _MAX_FPS = 1, 1000
_TREE = Tree(PARENTS)
# The up axes of SMPL-X itself, of camera space and of AMASS, and the rotation of each to +Y.
_UP_AXES = np.array([quat.Y, -quat.Y, quat.Z])
_TO_Y_UP = quat.from_axis_angle(quat.X, [0, np.pi, -np.pi / 2])
_SAMPLE_COUNT, _FLOOR_PERCENTILE, _TOE_HEIGHT_METRES = 64, 10, 0.02
# Of a finger's middle joint: the most that it extends, and the most that it flexes beyond the mean pose.
_MIN_FLEXION_DEGREES, _MAX_FLEXION_FROM_MEAN_DEGREES, _OUTLIER_PERCENT = -20, 70, 2
_JAW_SIDEWAYS_RADIANS, _MIN_CURVE_WEIGHT = np.radians(10), 0.001


class _SmplxSettings(msgspec.Struct, forbid_unknown_fields=True):
    """What the files of one directory leave unstated."""

    fps: Annotated[float, msgspec.Meta(ge=_MIN_FPS, le=_MAX_FPS)] | None = None
    flat_hand_mean: bool | None = None


def read_smplx(data: bytes, path: Path, model_path: Path | None = None) -> Clip:
    """Return the clip in `data`, the contents of the .npz, .npy or .json file at `path`.

    `model_path` is an SMPL-X model file, or a directory of them. By default, a model in the directory
    of `path` is used, and otherwise an average skeleton.
    """
    parameters = read_parameters(JsonArrays(data) if path.suffix.lower() == ".json" else NumpyArrays(data))
    settings = _load_settings(path.with_name(SETTINGS_FILE_NAME))
    if (fps := (settings.fps or parameters.layout_fps) if parameters.fps is None else parameters.fps) is None:
        raise FormatError(
            "the file states no frame rate, and a guess would change the speed of the signing: put the rate "
            f'of its video or capture in {SETTINGS_FILE_NAME}, in the same directory, as in {{"fps": 25}}'
        )
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise FormatError(f"the frame rate must be from {_MIN_FPS} to {_MAX_FPS:,}, not {fps:g}")
    body = _load_body(parameters, path, model_path)
    vectors = parameters.rotation_vectors
    vectors[:, FINGER_JOINTS] = _compute_finger_vectors(parameters, body, settings.flat_hand_mean)
    # As curves, the jaw reaches an avatar's blend shape or its bone, and never both.
    face = _compute_jaw_curves(vectors[:, BONE_JOINTS["jaw"]])
    vectors[:, BONE_JOINTS["jaw"]] = 0
    rotations = quat.from_rotation_vector(vectors)
    root = _stand_on_floor(body.skeleton, rotations, parameters.translation)
    clip = body.skeleton.to_clip(BONE_JOINTS, fps, rotations, root)
    clip.rig.declare_unit(1.0)
    return replace(clip, face=face)


def _load_settings(path: Path) -> _SmplxSettings:
    with prefix_errors(path):
        if not path.exists():
            return _SmplxSettings()
        return decode_settings(read_file(path, limits.MAX_SETTINGS_BYTES), _SmplxSettings, "invalid settings")


def _load_body(parameters: SmplxParameters, path: Path, model_path: Path | None) -> SmplxBody:
    if model_path is None:
        model_path = get_model_path(path.parent, parameters.gender)
        if not model_path.exists():
            return build_average_body()
    elif model_path.is_dir():
        model_path = get_model_path(model_path, parameters.gender)
    return load_model_body(model_path, parameters.betas)


def _compute_finger_vectors(parameters: SmplxParameters, body: SmplxBody, is_flat: bool | None) -> Array:
    """Return the fingers' rotation vectors [T, 30, 3] from a flat hand. `is_flat` is the user's setting."""
    vectors = parameters.rotation_vectors[:, FINGER_JOINTS].copy()
    for side, hand in zip(SIDES, np.split(vectors, 2, axis=1), strict=True):
        if (coefficients := parameters.hand_coefficients.get(side)) is not None:
            if side not in body.hand_components:
                raise FormatError(
                    f"the {side} hand is {coefficients.shape[1]} PCA coefficients, whose basis is in the "
                    f"SMPL-X model: pass --smplx-model, or put {get_model_path(Path(), parameters.gender)} "
                    "in the file's directory"
                )
            hand[:] = (coefficients @ body.hand_components[side][: coefficients.shape[1]]).reshape(hand.shape)
    if parameters.flat_hand_mean is not None:
        is_flat = parameters.flat_hand_mean
    if is_flat is None:
        is_flat = _infer_flat_hand_mean(vectors, parameters.is_amass_layout)
    return vectors if is_flat and parameters.has_fingers else vectors + body.mean_hands


def _infer_flat_hand_mean(vectors: Array, default: bool) -> bool:
    """Return whether zero is a flat hand in the finger `vectors` [T, 30, 3], by the joint limits.

    Under the wrong convention, a straight finger bends backward or a fist closes too far. If the clip
    shows neither, return `default`.
    """
    middle_joints = vectors.reshape(-1, 2, 5, 3, 3)[:, :, :4, 1]
    flexion = np.degrees(middle_joints[..., 2]) * [[-1], [1]]
    low, median, high = np.percentile(flexion, [_OUTLIER_PERCENT, 50, 100 - _OUTLIER_PERCENT])
    if default:  # The median guards against gloves that overextend one finger.
        return bool((low + median) / 2 > _MIN_FLEXION_DEGREES)
    return bool(low > _MIN_FLEXION_DEGREES and high > _MAX_FLEXION_FROM_MEAN_DEGREES)


def _compute_jaw_curves(vectors: Array) -> dict[str, Array]:
    """Return the ARKit curves [T] that move, for the jaw's rotation vectors [T, 3]."""
    sideways = vectors[:, 1] / _JAW_SIDEWAYS_RADIANS
    curves = {"jawOpen": vectors[:, 0] / JAW_OPEN_RADIANS, "jawLeft": sideways, "jawRight": -sideways}
    return {name: weights.clip(0, 1) for name, weights in curves.items() if weights.max() > _MIN_CURVE_WEIGHT}


def _stand_on_floor(skeleton: Skeleton, rotations: Array, translation: Array | None) -> Array:
    """Rotate the root in `rotations` [T, 55, 4] to Y up, and return the hips' positions [T, 3].

    Files share no origin, so the feet are put on the floor and the median position at the origin.
    """
    indices = np.unique(np.linspace(0, len(rotations) - 1, _SAMPLE_COUNT).astype(int))
    positions = _TREE.compute_positions(_TREE.compute_world_rotations(rotations[indices]), skeleton.offsets)
    positions -= positions[:, :1]
    to_y_up = _TO_Y_UP[(_UP_AXES @ positions[:, BONE_JOINTS["neck"]].sum(axis=0)).argmax()]
    rotations[:, 0] = quat.multiply(to_y_up, rotations[:, 0])
    root = np.zeros((len(rotations), 3)) if translation is None else quat.rotate(to_y_up, translation)
    toes = [BONE_JOINTS[side + "Toes"] for side in SIDES]
    toe_heights = quat.rotate(to_y_up, positions[:, toes])[..., 1].min(axis=1) + root[indices, 1]
    origin = np.median(root, axis=0)
    origin[1] = np.percentile(toe_heights, _FLOOR_PERCENTILE) - _TOE_HEIGHT_METRES
    return root - origin
