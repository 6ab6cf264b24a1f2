"""Extracts SMPL-X parameters from the layouts that data sets and estimators write."""

import math
import mmap
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engines.common.errors import FormatError
from engines.common.types import Array
from engines.formats import limits
from engines.formats.smplx.arrays import UNNAMED, NamedArrays, read_npy_header
from engines.motion import quaternion as quat

SUFFIXES = (".npz", ".npy", ".json")
JOINT_COUNT, HAND_VALUE_COUNT = 55, 45
# The names of each parameter, without the prefix "smplx_". An estimator's `cam_trans` is not among them:
# it comes from a crop's scale, and jumps by metres.
_NAMES = {
    "packed": ("poses", "smplx", "fullpose", "full_pose", "pose", "motion", UNNAMED),
    "root": ("global_orient", "root_orient", "root_pose", "global_pose"),
    "body": ("body_pose", "pose_body"),
    "jaw": ("jaw_pose", "pose_jaw"),
    "eyes": ("pose_eye", "eye_pose"),
    "left_eye": ("leye_pose",),
    "right_eye": ("reye_pose",),
    "hands": ("pose_hand", "hand_pose"),
    "left_hand": ("left_hand_pose", "lhand_pose"),
    "right_hand": ("right_hand_pose", "rhand_pose"),
    "translation": ("trans", "transl", "translation"),
    "betas": ("betas", "shape"),
    "fps": ("mocap_frame_rate", "mocap_framerate", "frame_rate", "framerate", "fps"),
    "flat_hand_mean": ("flat_hand_mean",),
    "use_pca": ("use_pca",),
}
# Each part's columns in SMPL-X's own order. A later part overrides an earlier one.
_COLUMNS = {"root": (0, 3), "body": (3, 66), "jaw": (66, 69), "eyes": (69, 75), "hands": (75, 165)}
_COLUMNS |= {"left_eye": (69, 72), "right_eye": (72, 75), "left_hand": (75, 120), "right_hand": (120, 165)}
_BODY = {"root": (0, 3), "body": (3, 66)}
_HANDS_THEN_JAW = _BODY | {"hands": (66, 156), "jaw": (156, 159)}
_PACKED_LAYOUTS = {
    66: _BODY,
    72: _BODY,  # SMPL
    156: _BODY | {"hands": (66, 156)},  # SMPL-H
    159: _HANDS_THEN_JAW,
    165: {part: _COLUMNS[part] for part in ("root", "body", "jaw", "eyes", "hands")},
    179: _HANDS_THEN_JAW | {"betas": (159, 169)},
    182: _HANDS_THEN_JAW | {"betas": (159, 169)},  # SignAvatars
    322: _HANDS_THEN_JAW | {"translation": (309, 312), "betas": (312, 322)},  # Motion-X
}
_LAYOUT_RATES = {322: 30.0}  # Motion-X's authors resample every subset to this.
_BODY_WIDTHS = (63, 69)
_MOTION_KEY = re.compile(rb'"(?:poses|smplx|full_?pose|(?:smplx_)?body_pose|pose_body)"\s*:')
_MAX_MAGNITUDE = 1e6


class SmplxParameters(NamedTuple):
    """A file's parameters. None means that it does not give that one."""

    rotation_vectors: Array
    """[T, 55, 3], in radians. The fingers' are zero where `hand_coefficients` gives them."""
    hand_coefficients: dict[str, Array]
    """By side, the PCA coefficients [T, N] of a hand that has no rotation vectors."""
    has_fingers: bool
    translation: Array | None
    """[T, 3], in metres."""
    betas: Array
    """[N], the body shape."""
    gender: str
    fps: float | None
    layout_fps: float | None
    """The frame rate of the data set that defines the layout, if it has only one."""
    flat_hand_mean: bool | None
    """Whether zero is a flat hand, not the mean hand pose."""
    is_amass_layout: bool
    """Whether the layout is one of AMASS's, whose hands are flat at zero."""


def has_smplx_motion(path: str) -> bool:
    """Return whether the file at `path`, with one of `SUFFIXES`, seems to hold SMPL-X motion.

    A damaged or pickled array file counts, so that loading it reports the fault.
    """
    try:
        with Path(path).open("rb") as file:
            if path.lower().endswith(".json"):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                    return bool(_MOTION_KEY.search(text))
            if path.lower().endswith(".npz"):
                names = _find_names([name.removesuffix(".npy") for name in zipfile.ZipFile(file).namelist()])
                return "packed" in names or "body" in names
            shape, _, dtype = read_npy_header(file)
            return dtype.hasobject or _find_frame_shape(shape, tuple(_PACKED_LAYOUTS)) is not None
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile, FormatError:
        return not path.lower().endswith(".json")


def read_parameters(arrays: NamedArrays) -> SmplxParameters:
    """Return the parameters in `arrays`, or raise FormatError that names the accepted layouts."""
    names = _find_names(arrays.names)
    if "body" in names:  # Named parts are complete, and a name such as "pose" may mean something else.
        names.pop("packed", None)
    elif "packed" not in names:
        raise FormatError(
            "not SMPL-X motion: expected an array named poses, body_pose or pose_body, "
            f"but there are only {[name[:40] for name in arrays.names][:8]}"
        )
    parts = {part: arrays.read_numbers(name) for part, name in names.items()}
    for part, values in parts.items():
        if not (np.abs(values) < _MAX_MAGNITUDE).all():
            raise FormatError(f"{names[part]!r} has a value that is NaN or beyond {_MAX_MAGNITUDE:g}")
    if "body" in parts:
        rows = parts["body"] = _read_rows(parts["body"], names["body"], _BODY_WIDTHS)[:, :63]
    else:
        rows = _read_rows(parts["packed"], names["packed"], tuple(_PACKED_LAYOUTS))
        parts = {part: rows[:, slice(*span)] for part, span in _PACKED_LAYOUTS[rows.shape[1]].items()} | parts
    frame_count = len(rows)
    vectors, coefficients = np.zeros((frame_count, 3 * JOINT_COUNT)), {}
    for part, (start, stop) in ((part, span) for part, span in _COLUMNS.items() if part in parts):
        values = parts[part]
        if part.endswith("_hand") and _is_pca(values, frame_count, bool(_get_scalar(parts, "use_pca"))):
            coefficients[part.removesuffix("_hand")] = values.reshape(frame_count, -1)
        else:
            vectors[:, start:stop] = _read_part(values, names.get(part, part), frame_count, stop - start)
    translation, betas = parts.get("translation"), parts.get("betas", np.zeros(0))
    flat_hand_mean = _get_scalar(parts, "flat_hand_mean")
    return SmplxParameters(
        vectors.reshape(frame_count, JOINT_COUNT, 3),
        coefficients,
        has_fingers=not parts.keys().isdisjoint(("hands", "left_hand", "right_hand")),
        translation=None if translation is None else _read_translation(translation, frame_count),
        betas=np.median(betas.reshape(-1, betas.shape[-1]), axis=0)
        if betas.ndim and betas.size
        else np.zeros(0),
        gender=arrays.read_text("gender").lower(),
        fps=_get_scalar(parts, "fps"),
        layout_fps=_LAYOUT_RATES.get(rows.shape[1]),
        flat_hand_mean=None if flat_hand_mean is None else bool(flat_hand_mean),
        is_amass_layout=names.get("hands") == "pose_hand"
        or ("packed" in names and rows.shape[1] in (156, 165)),
    )


def _find_names(names: Collection[str]) -> dict[str, str]:
    """Return the name in `names` of each parameter that has one."""
    by_key = {name.lower().removeprefix("smplx_"): name for name in names}
    return {part: by_key[key] for part, keys in _NAMES.items() for key in reversed(keys) if key in by_key}


def _get_scalar(parts: dict[str, Array], part: str) -> float | None:
    return float(parts[part].flat[0]) if part in parts and parts[part].size else None


def _find_frame_shape(shape: tuple[int, ...], widths: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the end of `shape` that is one frame of one of `widths` values, as vectors or as matrices."""
    for width in widths:
        for frame_shape in ((width,), (width / 3, 3), (width / 3, 3, 3)):
            if shape[-len(frame_shape) :] == frame_shape:
                return shape[-len(frame_shape) :]
    return None


def _read_rows(values: Array, name: str, widths: tuple[int, ...]) -> Array:
    """Return the array `values` as a row of rotation vectors for each frame, of one of `widths`."""
    frame_shape = _find_frame_shape(values.shape, widths)
    leading_shape = values.shape[: -len(frame_shape or values.shape)]
    if frame_shape is None or sum(size > 1 for size in leading_shape) > 1:
        raise FormatError(
            f"{name!r} has the shape {values.shape}; expected one person's frames of "
            f"{', '.join(map(str, widths))} axis-angle values, or their rotation matrices"
        )
    limits.check_frame_count(frame_count := math.prod(leading_shape), JOINT_COUNT)
    if not frame_count:
        raise FormatError(f"{name!r} has no frames")
    return (_convert_matrices(values, name) if len(frame_shape) == 3 else values).reshape(frame_count, -1)


def _is_pca(values: Array, frame_count: int, use_pca: bool) -> bool:
    width, remainder = divmod(values.size, frame_count)
    is_row_per_frame = width and not remainder and values.shape[-1:] == (width,)
    is_constant_pose = values.size == HAND_VALUE_COUNT and frame_count > 1
    return bool(is_row_per_frame and not is_constant_pose and width < HAND_VALUE_COUNT + use_pca)


def _read_part(values: Array, name: str, frame_count: int, width: int) -> Array:
    """Return `values` as rotation vectors [`frame_count` or 1, `width`]."""
    if values.size == 3 * width * frame_count and values.shape[-2:] == (3, 3):
        values = _convert_matrices(values, name)
    if values.size not in (width, width * frame_count):
        raise FormatError(
            f"{name!r} has the shape {values.shape}; expected {frame_count:,} frames of {width} values"
        )
    return values.reshape(-1, width)


def _read_translation(values: Array, frame_count: int) -> Array:
    if values.size not in (3, 3 * frame_count):
        raise FormatError(f"the translation has the shape {values.shape}; expected ({frame_count}, 3)")
    return np.broadcast_to(values.reshape(-1, 3), (frame_count, 3))


def _convert_matrices(matrices: Array, name: str) -> Array:
    """Return the rotation vectors [..., 3] of `matrices` [..., 3, 3]."""
    if not (np.abs(np.linalg.det(matrices) - 1) < 0.1).all():
        raise FormatError(f"{name!r} has the shape of rotation matrices, but a determinant is not 1")
    return quat.to_rotation_vector(quat.from_matrix(matrices))
