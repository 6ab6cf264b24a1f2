"""Fuzz cases for FBX layers, tangents and transforms, and for a VRMA's gaze."""

import json
from dataclasses import replace

import numpy as np

from engines.formats.gltf.vrma_writer import write_vrma
from tests.fuzzing.campaign import Case
from tests.fuzzing.files import build_glb_cases, create_file_feed
from tests.fuzzing.samples import MINIMAL_RIG, build_sample_clip
from tests.support import fbx_files as fbx

_HIPS_ID, _HEAD_ID = 1, 2


def _build_layered_fbx() -> fbx.FbxFileBuilder:
    builder, times, values = fbx.FbxFileBuilder(MINIMAL_RIG), [0, 0.1, 0.2], [0, 5, 2]
    weighted = (3, -2, fbx.pack_tangent_weights(0.8, 0.1), 0)
    curves = {
        "X": fbx.build_curve_records(times, values, fbx.USER_TANGENTS | fbx.WEIGHTED, weighted, Pre=("R", 2)),
        "Y": fbx.build_curve_records(times, values, fbx.TCB, (0.5, 0.2, 0.1, 0), Post=("M", 1)),
        "Z": fbx.build_curve_records(times, values, fbx.AUTOMATIC | fbx.CLAMP_PROGRESSIVE, Post=("K", 1)),
    }
    stack = builder.add_stack(stop_seconds=0.3)
    builder.add_curve_node(builder.add_layer(stack), _HIPS_ID, "Lcl Rotation", **curves)
    layer = builder.add_layer(stack, BlendMode=0, Weight=50.0, RotationAccumulationMode=0)
    builder.add_curve_node(layer, _HIPS_ID, "Lcl Rotation", X=curves["Y"], Y=1, Z=0)
    builder.add_curve_node(layer, _HEAD_ID, "Lcl Scaling", X=1, Y=1, Z=1)
    builder.model_defaults = {"InheritType": 2, "RotationPivot": (0.0, 0.01, 0.0)}
    return builder


def build_animation_cases() -> list[Case]:
    """Return cases for a layered FBX file in both encodings, and for a VRMA with `lookAt`."""
    builder, feed = _build_layered_fbx(), create_file_feed(".fbx")
    vrma = write_vrma(replace(build_sample_clip(MINIMAL_RIG), face={"lookLeft": np.full(2, 0.5)}), "a")
    text_end = 20 + int.from_bytes(vrma[12:16], "little")
    return [
        Case("FBX layers: binary", builder.encode_file(), feed),
        Case("FBX layers: text", builder.encode_file(is_text=True), feed),
        *build_glb_cases("gaze", json.loads(vrma[20:text_end]), vrma[text_end + 8 :], 1),
    ]
