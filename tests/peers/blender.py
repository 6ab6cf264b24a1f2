"""Runs inside Blender: imports files, and prints each one's animation at a frame as a line of JSON.

Arguments after `--`: the frame index at 60 fps, and the paths of BVH, GLB or VRMA files.
"""

import io
import json
import sys
from pathlib import Path

import bpy
import numpy as np
from io_anim_bvh import import_bvh

# On Debian 12, Blender 3.4's importers fail on any file: they use an alias that NumPy 1.24 lacks, and the
# mode "rU", which Python 3.11 lacks.
np.bool = np.bool_
import_bvh.open = lambda path, mode: io.StringIO(Path(path).read_text())


def import_file(path):
    """Import `path` into an empty scene at 60 fps."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.scene.render.fps = 60
    if path.endswith(".bvh"):
        bpy.ops.import_anim.bvh(filepath=path)
    else:
        bpy.ops.import_scene.gltf(filepath=path)


def describe_frame(frame_index):
    """Return the world positions by name, in glTF axes, the shape key values and the frame count."""
    frame_ranges = np.array([action.frame_range for action in bpy.data.actions]).round().astype(int)
    bpy.context.scene.frame_set(frame_ranges.min() + frame_index)
    matrices = {node.name: node.matrix_world for node in bpy.data.objects}
    for armature in (node for node in bpy.data.objects if node.pose):
        matrices |= {bone.name: armature.matrix_world @ bone.matrix for bone in armature.pose.bones}
    return {
        "positions": {name: [matrix[0][3], matrix[2][3], -matrix[1][3]] for name, matrix in matrices.items()},
        "morphs": {key.name: key.value for keys in bpy.data.shape_keys for key in keys.key_blocks[1:]},
        "frame_count": 1 + int(np.ptp(frame_ranges)),
    }


frame_argument, *paths = sys.argv[sys.argv.index("--") + 1 :]
results = {}
for file_path in paths:
    import_file(file_path)
    results[file_path] = describe_frame(int(frame_argument))
print("RESULTS", json.dumps(results), flush=True)
