"""Retargeting is independent of a file's rest pose, axes and units."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.formats.bvh.reader import read_bvh
from engines.motion import humanoid
from engines.procedural.bodies import AVATAR, build_rig
from signcast import Clip, RigError, load, retarget, save
from tests.support.copying import copy_rotations
from tests.support.rigs import (
    A_POSE,
    compute_max_angle_degrees,
    compute_world_transforms,
    convert_rig_convention,
    get_mixamo_name,
    get_unreal_name,
    slice_clip,
)

CURLED = {
    bone: (0, 0, -0.6)
    for finger in humanoid.FINGERS[1:]
    for bone in humanoid.list_finger_bones("left", finger)
}
ARMS_DOWN = {"leftUpperArm": (0, 0, -1.5), "rightUpperArm": (0, 0, 1.5), "rightLowerArm": (0, 0.5, 0)}
CONVENTION_STRATEGY = st.fixed_dictionaries(
    {
        "rename": st.sampled_from(
            [get_mixamo_name, get_unreal_name, lambda bone: f"node{humanoid.INDEX[bone]}"]
        ),
        "scale": st.sampled_from([1.0, 100.0, 39.37]),
        "space": st.sampled_from(
            [(0, 0, 0), (np.pi / 2, 0, 0), (0, np.pi, 0), (0, 0.6, 0), (0, 0, np.pi / 2)]
        ),
        "axes_seed": st.integers(0, 99),
        "rest": st.sampled_from([None, A_POSE, CURLED, ARMS_DOWN]),
    }
)


def encode_bvh(clip, orders, axes=None):
    """Return `clip` as BVH text, written with SciPy and the Euler order `orders[joint]` for each joint.

    Zero rotation is the rest pose or, if `axes` is given, sets each joint's world rotation to its inverse.
    """
    rig, lines, joint_order = clip.rig, ["HIERARCHY"], []
    axes = compute_world_transforms(rig, rig.rest_rotations)[0].inv() if axes is None else axes
    parent_axes = Rotation.concatenate(
        [axes[parent] if parent >= 0 else Rotation.identity() for parent in rig.parents]
    )

    def write_joint(joint):
        joint_order.append(joint)
        channels = ["Xposition", "Yposition", "Zposition"] * (not joint) + [
            f"{a}rotation" for a in orders[joint]
        ]
        lines.extend([f"{'JOINT' if joint else 'ROOT'} {rig.names[joint]}", "{"])
        lines.append("OFFSET {} {} {}".format(*parent_axes[joint].inv().apply(rig.offsets[joint])))
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        for child in rig.tree.list_children(joint):
            write_joint(child)
        if joint in rig.ends:
            lines.append(
                "End Site {{ OFFSET {} {} {} }}".format(*axes[joint].inv().apply(rig.ends[joint])).replace(
                    "Site ", "Site\n"
                )
            )
        lines.append("}")

    write_joint(0)
    lines += ["MOTION", f"Frames: {len(clip)}", f"Frame Time: {1 / clip.fps}"]
    for rotations, root in zip(clip.rotations, clip.root, strict=True):
        local = parent_axes.inv() * Rotation.from_quat(rotations) * axes
        angles = (local[j].as_euler(orders[j], degrees=True, suppress_warnings=True) for j in joint_order)
        lines.append(" ".join(map(str, np.concatenate([root, *angles]))))
    return "\n".join(lines)


@settings(max_examples=25)
@given(
    CONVENTION_STRATEGY,
    CONVENTION_STRATEGY,
    st.lists(st.sampled_from(["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"]), min_size=52, max_size=52),
)
def test_retarget_is_invariant_to_rig_convention(short, signer_convention, avatar_convention, orders):
    clip, avatar_clip = slice_clip(short, 30, 36), Clip.empty(build_rig(AVATAR))
    expected = JointTrajectories(retarget(clip, avatar_clip.rig))
    source = read_bvh(encode_bvh(convert_rig_convention(clip, **signer_convention), orders))
    result = JointTrajectories(retarget(source, convert_rig_convention(avatar_clip, **avatar_convention).rig))
    assert compute_max_angle_degrees(result.rotations, expected.rotations) < 0.5
    np.testing.assert_allclose(result.points / avatar_convention["scale"], expected.points, atol=1e-4)


def compute_x_aligned_axes(rig):
    """Return joint axes in which every bone of `rig` lies along its local +X."""
    directions = [
        rig.offsets[children[0]]
        if (children := rig.tree.list_children(j))
        else rig.ends.get(j, rig.offsets[j])
        for j in range(len(rig))
    ]
    for side in humanoid.SIDES:
        directions[rig.bones[side + "Hand"]] = rig.offsets[rig.bones[side + "Hand"]]
    return Rotation.concatenate(
        [
            Rotation.align_vectors([direction, [0, 0, 1]], np.eye(3)[[0, 2]], [np.inf, 1])[0]
            for direction in directions
        ]
    )


def test_rest_pose_is_recovered_for_x_aligned_bones(signing, avatar):
    clip = replace(signing, rotations=signing.rotations[::10], root=signing.root[::10], fps=6)
    x_aligned_clip = read_bvh(encode_bvh(clip, ["ZXY"] * 52, compute_x_aligned_axes(clip.rig)))
    assert x_aligned_clip.rig.rest_is_recovered
    result, expected = (JointTrajectories(retarget(source, avatar)) for source in (x_aligned_clip, clip))
    assert compute_max_angle_degrees(result.palms, expected.palms) < 0.01
    assert np.linalg.norm(result.points - expected.points, axis=-1).mean() < 0.015


def test_x_aligned_rig_without_motion_raises(signing):
    with pytest.raises(RigError, match=r"not a standing pose.*no motion"):
        read_bvh(encode_bvh(slice_clip(signing, 0, 0), ["ZXY"] * 52, compute_x_aligned_axes(signing.rig)))


def test_arms_down_rest_pose_preserves_elbow_bend(signing):
    rig, rotations = signing.rig, signing.rig.rest_rotations[None].copy()
    rotations[0, rig.bones["leftLowerArm"]] = Rotation.from_euler("y", -90, degrees=True).as_quat()
    arms_down_rig = convert_rig_convention(Clip.empty(build_rig(AVATAR)), axes_seed=4, rest=ARMS_DOWN).rig
    result = copy_rotations(Clip(rig, 60, rotations, rig.standing_root[None]), arms_down_rig)
    points = arms_down_rig.world_points(result.rotations[0], result.root[0])
    np.testing.assert_allclose(points["leftHand"] - points["leftUpperArm"], [0.26, 0, 0.24], atol=1e-9)


def test_neck_pitch_is_preserved_on_rig_facing_negative_z(signing, tmp_path):
    rig, rotations = signing.rig, signing.rig.rest_rotations[None].copy()
    rotations[0, rig.bones["neck"]] = Rotation.from_euler("x", 30, degrees=True).as_quat()
    save(Clip(rig, 60, rotations, rig.standing_root[None]), tmp_path / "nod.vrma")
    reversed_rig = convert_rig_convention(Clip.empty(build_rig(AVATAR)), space=(0, np.pi, 0)).rig
    result = retarget(load(tmp_path / "nod.vrma"), reversed_rig)
    rotation = compute_world_transforms(reversed_rig, result.rotations[0])[0][reversed_rig.bones["head"]]
    np.testing.assert_allclose(rotation.apply([0, 0, 1]), [0, -0.5, -(0.75**0.5)], atol=1e-5)


def test_curled_fingertip_without_end_joint_follows_bone_axis():
    curled = convert_rig_convention(Clip.empty(build_rig(AVATAR)), rest=CURLED).rig
    rig_without_ends = type(curled)(curled.names, curled.parents, curled.offsets, curled.rest_rotations)
    tip = rig_without_ends.tips["leftIndexTip"][1]
    np.testing.assert_allclose(tip / np.linalg.norm(tip), [1, 0, 0], atol=1e-9)
