"""The subprocess of `ufbx_peer`: reads a JSON request on stdin and prints world positions as JSON.

It imports nothing but ufbx, so that it runs in any environment that has that package.
"""

import json
import math
import os
import sys
from collections.abc import Iterable
from typing import Any

import ufbx

_RETAINED: list[Any] = []


def _retain_elements(elements: Iterable[Any]) -> list[Any]:
    """Return `elements` as a list that is never freed: ufbx 0.0.5 crashes if it reuses a freed element."""
    _RETAINED.append(retained := list(elements))
    return retained


def _list_start_times(stack: Any) -> list[float]:
    """Return the time of the first key of each curve in `stack`."""
    return [
        curve.keyframes[0].time
        for layer in _retain_elements(stack.layers)
        for value in _retain_elements(layer.anim_values)
        for curve in _retain_elements(value.curves)
        if curve is not None and len(curve.keyframes)
    ]


def _rotate_xyz(vector: list[float], degrees: Iterable[float]) -> list[float]:
    """Rotate `vector` in place about X, Y and Z in that order, and return it."""
    for axis, angle in enumerate(map(math.radians, degrees)):
        i, j, cosine, sine = (axis + 1) % 3, (axis + 2) % 3, math.cos(angle), math.sin(angle)
        vector[i], vector[j] = cosine * vector[i] - sine * vector[j], sine * vector[i] + cosine * vector[j]
    return vector


def _correct_local_matrix(node: Any) -> list[Any] | None:
    """Return the local matrix of `node`, as four columns, if ufbx 0.21 gets it wrong.

    That release, which the Python package contains, predates the RotationActive and
    RotationSpaceForLimitOnly properties. Where they disable pre-rotation, post-rotation and rotation order,
    later releases use the plain XYZ angles.
    """
    find_int = node.props.find_int
    if find_int("RotationActive", 1) and not find_int("RotationSpaceForLimitOnly", 0):
        return None
    scaled_axes = ([scale * (i == j) for j in range(3)] for i, scale in enumerate(node.local_transform.scale))
    columns = [*(_rotate_xyz(axis, node.euler_rotation) for axis in scaled_axes), node.node_to_parent.c3]
    return columns if max(map(math.dist, columns, node.node_to_parent, strict=True)) > 1e-9 else None


def _compute_world_matrices(nodes: list[Any], parents: list[int]) -> list[Any]:
    """Return the world matrix, as four columns, of each of `nodes`, which are ordered parents first."""
    matrices: list[Any] = []
    corrected: set[int] = set()
    for index, (node, parent) in enumerate(zip(nodes, parents, strict=True)):
        local = _correct_local_matrix(node)
        if local is None and parent not in corrected:
            matrices.append(node.node_to_world)
            continue
        corrected.add(index)
        parent_rows = list(zip(*matrices[parent], strict=True))
        columns = ([*column, i == 3] for i, column in enumerate(local or node.node_to_parent))
        matrices.append([[math.sumprod(row, column) for row in parent_rows] for column in columns])
    return matrices


def main() -> None:
    """Evaluate the request's `path` and `animation` at its `times`."""
    request = json.load(sys.stdin)
    scene = ufbx.load_file(request["path"], ignore_geometry=True, ignore_embedded=True)
    nodes = _retain_elements(scene.nodes)
    parents = [-1 if node.is_root else node.parent.typed_id for node in nodes]
    frames = [nodes] * len(request["times"])
    for stack in _retain_elements(scene.anim_stacks):
        if request["animation"] in (None, stack.name) and (start_times := _list_start_times(stack)):
            start = stack.time_begin if stack.time_end > stack.time_begin else min(start_times)
            scenes = _retain_elements(scene.evaluate(stack.anim, start + time) for time in request["times"])
            frames = [_retain_elements(evaluated.nodes) for evaluated in scenes]
            break
    positions: dict[str, list[list[float]]] = {}
    for node, *matrices in zip(nodes, *(_compute_world_matrices(f, parents) for f in frames), strict=True):
        if not node.is_root:
            positions.setdefault(node.name, [list(matrix[3]) for matrix in matrices])
    json.dump({"positions": positions, "metres_per_unit": scene.settings.unit_meters}, sys.stdout)
    sys.stdout.flush()
    os._exit(0)  # Finalizing the elements would crash.


if __name__ == "__main__":
    main()
