"""Writes a clip as a VRM Animation (VRMA) file."""

import numpy as np

from engines.common.types import Array
from engines.face.names import get_vrm_preset
from engines.formats.gltf.builder import GlbBuilder, Json
from engines.formats.gltf.gaze import GAZE_PRESETS, compute_look_at_rotations
from engines.formats.gltf.writer import add_skeleton
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.vrm_body import build_vrm_rig


def write_vrma(clip: Clip, name: str) -> bytes:
    """Return `clip` as a VRMA animation called `name`, on the rig's normalised skeleton.

    VRMA forbids tracks for the eye bones and the gaze presets, so gaze is written as `lookAt`.
    """
    rig, builder = build_vrm_rig(clip.rig), GlbBuilder()
    humanoid_pose = HumanoidAdapter(clip.rig).to_humanoid(Pose(clip.rotations, clip.root))
    pose = HumanoidAdapter(rig).from_humanoid(humanoid_pose)
    add_skeleton(builder, rig)
    bones = {bone: joint for bone, joint in rig.bones.items() if not bone.endswith("Eye")}
    extension: Json = {
        "specVersion": "1.0",
        "humanoid": {"humanBones": {bone: {"node": joint} for bone, joint in bones.items()}},
    }
    builder.contents["extensionsUsed"] = ["VRMC_vrm_animation"]
    builder.contents["extensions"] = {"VRMC_vrm_animation": extension}
    if len(clip):
        builder.start_animation(clip, name)
        for joint in bones.values():
            builder.add_channel(joint, "rotation", pose.rotations[:, joint])
        builder.add_channel(bones["hips"], "translation", pose.root)
        for key, weights in clip.face.items():
            if (preset := get_vrm_preset(key)) not in GAZE_PRESETS:
                node = _add_animated_node(builder, f"{key} weight", "translation", np.outer(weights, quat.X))
                group = extension.setdefault("expressions", {}).setdefault(
                    "preset" if preset else "custom", {}
                )
                group[preset or key] = {"node": node}
        gaze = compute_look_at_rotations(clip.rig, humanoid_pose.rotations, clip.face)
        if gaze is not None:
            extension["lookAt"] = {"node": _add_animated_node(builder, "lookAt", "rotation", gaze)}
    return builder.to_bytes()


def _add_animated_node(builder: GlbBuilder, name: str, path: str, values: Array) -> int:
    node = builder.add_object("nodes", {"name": name})
    builder.contents["scenes"][0]["nodes"].append(node)
    builder.add_channel(node, path, values)
    return node
