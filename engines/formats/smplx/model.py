"""Reads the user's own SMPL-X model file, for the exact skeleton, skin and hand statistics."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import prefix_errors, read_file
from engines.common.types import Array
from engines.formats import limits
from engines.formats.smplx.arrays import NumpyArrays
from engines.formats.smplx.layouts import HAND_VALUE_COUNT, JOINT_COUNT
from engines.formats.smplx.skeleton import SmplxBody, build_skeleton
from engines.motion.skin import Mesh

_GENDERS = ("neutral", "female", "male")
_MAX_BETAS, _OLD_MODEL_DIRECTION_COUNT = 300, 20
_INFLUENCE_COUNT = 4
# The expected shape of each array, where "V" is the vertex count and None is any size.
_SHAPES: dict[str, tuple[int | str | None, ...]] = {
    "v_template": ("V", 3),
    "shapedirs": ("V", 3, None),
    "J_regressor": (JOINT_COUNT, "V"),
    "weights": ("V", JOINT_COUNT),
    "f": (None, 3),
    **dict.fromkeys(("hands_meanl", "hands_meanr"), (HAND_VALUE_COUNT,)),
    **dict.fromkeys(("hands_componentsl", "hands_componentsr"), (HAND_VALUE_COUNT, HAND_VALUE_COUNT)),
}


def get_model_path(directory: Path, gender: str) -> Path:
    """Return the path in `directory` of the model for `gender`, under the name that its makers give it."""
    return directory / f"SMPLX_{(gender if gender in _GENDERS else 'neutral').upper()}.npz"


def load_model_body(path: Path, betas: Array) -> SmplxBody:
    """Return the body with the shape `betas` [N] in the model file at `path`."""
    with prefix_errors(path):
        arrays = _load_model_arrays(path.resolve(), path.stat().st_mtime_ns)
        directions = arrays["shapedirs"][..., : len(betas)]
        vertices = arrays["v_template"] + directions @ betas[: directions.shape[-1]]
        joints = np.argsort(-arrays["weights"], axis=1)[:, :_INFLUENCE_COUNT]
        mesh = Mesh(
            vertices, arrays["f"].astype(int), joints, np.take_along_axis(arrays["weights"], joints, 1)
        )
        mesh.validate(JOINT_COUNT)
    return SmplxBody(
        build_skeleton(arrays["J_regressor"] @ vertices, {}, mesh),
        np.concatenate([arrays["hands_meanl"], arrays["hands_meanr"]]).reshape(-1, 3),
        {"left": arrays["hands_componentsl"], "right": arrays["hands_componentsr"]},
    )


@lru_cache(len(_GENDERS))
def _load_model_arrays(path: Path, modification_time_ns: int) -> dict[str, Array]:
    """Return the arrays in `_SHAPES`. `modification_time_ns` is only a part of the cache key."""
    source = NumpyArrays(read_file(path, limits.MAX_FILE_BYTES))
    if missing := [name for name in _SHAPES if name not in source.names]:
        raise FormatError(f"not an SMPL-X model: it has no array {missing[0]!r}")
    arrays = {name: source.read_numbers(name) for name in _SHAPES}
    vertex_count = arrays["v_template"].size // 3
    for name, values in arrays.items():
        expected = tuple(vertex_count if size == "V" else size for size in _SHAPES[name])
        if (
            values.ndim != len(expected)
            or not np.isfinite(values).all()
            or any(size not in (None, actual) for size, actual in zip(expected, values.shape, strict=True))
        ):
            raise FormatError(f"the model's {name!r} must be {expected} finite values, not {values.shape}")
    # The directions of the expressions follow those of the shape.
    direction_count = arrays["shapedirs"].shape[-1]
    beta_count = direction_count // 2 if direction_count == _OLD_MODEL_DIRECTION_COUNT else _MAX_BETAS
    return arrays | {"shapedirs": arrays["shapedirs"][..., :beta_count].astype(np.float32)}
