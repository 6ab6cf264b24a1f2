"""Translation below the hips and extra joints move the head and hands, on bones of constant length."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.formats.bvh.reader import read_bvh
from engines.motion import humanoid
from engines.motion.rigid_fit import fit_rigid_motion
from signcast import Clip, Retargeter, Rig, load, retarget, save
from tests.support.gltf_files import write_animated_glb
from tests.support.rigs import (
    add_skin,
    build_skinned_gltf,
    compute_max_angle_degrees,
    convert_rig_convention,
    slice_clip,
)

END_POINTS = ["head", "leftHand", "rightHand", *(p for p in humanoid.POINTS if p.endswith("Tip"))]
PULSE = np.sin(np.linspace(0, np.pi, 60))[:, None] ** 2


@pytest.fixture
def clip(signing):
    return slice_clip(signing, 20, 80)


def compute_expected_points(clip, translations=None):
    """Return world positions [T, 3] by point name, with SciPy, for `translations` [T, 3] by joint index."""
    rig = clip.rig
    rotations, positions = [Rotation.from_quat(clip.rotations[:, 0])], [clip.root]
    for joint, parent in enumerate(rig.parents[1:], 1):
        offset = (translations or {}).get(joint, rig.offsets[joint])
        positions.append(positions[parent] + rotations[parent].apply(offset))
        rotations.append(rotations[parent] * Rotation.from_quat(clip.rotations[:, joint]))
    points = {bone: positions[joint] for bone, joint in rig.bones.items()}
    return points | {name: positions[j] + rotations[j].apply(tip) for name, (j, tip) in rig.tips.items()}


def measure_error_mm(clip, expected):
    """Return the largest distance of `END_POINTS` from `expected`, as retargeting reads them."""
    trajectories = JointTrajectories(clip)
    canonical_points = clip.rig.body.compute_positions(trajectories.rotations) + clip.root[:, None]
    actual = np.stack([canonical_points, trajectories.points])[:, :, humanoid.get_indices(END_POINTS)]
    return np.linalg.norm(actual - np.stack([expected[name] for name in END_POINTS], 1), axis=-1).max() * 1000


def displace_bones(rig, displacements):
    """Return translations [T, 3] by joint index, for `displacements` [T, 3] by bone name."""
    return {rig.bones[bone]: rig.offsets[rig.bones[bone]] + rows for bone, rows in displacements.items()}


def write_translated_glb(path, clip, translations):
    return write_animated_glb(path, clip, {(j, "translation"): rows for j, rows in translations.items()})


def encode_translated_bvh(clip, translations):
    """Return `clip`, in preorder, as BVH text with position channels for the hips and `translations`."""
    rig, lines, columns = clip.rig, ["HIERARCHY"], []
    translations = translations | {0: clip.root}

    def write_joint(joint):
        channels = "6 Xposition Yposition Zposition" if joint in translations else "3"
        lines.append(f"{'JOINT' if joint else 'ROOT'} {rig.names[joint]}\n{{")
        lines.append("OFFSET {} {} {}".format(*rig.offsets[joint]))
        lines.append(f"CHANNELS {channels} Zrotation Xrotation Yrotation")
        columns.extend([translations[joint]] if joint in translations else [])
        rotation = Rotation.from_quat(clip.rotations[:, joint])
        columns.append(rotation.as_euler("ZXY", degrees=True, suppress_warnings=True))
        for child in rig.tree.list_children(joint):
            write_joint(child)
        if joint in rig.ends:
            lines.append("End Site\n{{ OFFSET {} {} {} }}".format(*rig.ends[joint]))
        lines.append("}")

    write_joint(0)
    lines += ["MOTION", f"Frames: {len(clip)}", f"Frame Time: {1 / clip.fps}"]
    return "\n".join(lines + [" ".join(map(str, row)) for row in np.hstack(columns)])


def insert_joint(clip, bone, fraction, euler_degrees):
    """Return `clip` with an unmapped parent of `bone`, at `fraction` of its offset, rotated by [T, 3]."""
    rig, joint = clip.rig, clip.rig.bones[bone]

    def shift_index(index):
        return index + (index >= joint)

    parents = [shift_index(parent) for parent in rig.parents]
    parents[joint : joint + 1] = parents[joint], joint
    offsets = np.insert(rig.offsets, joint, rig.offsets[joint] * fraction, axis=0)
    offsets[joint + 1] *= 1 - fraction
    bones = dict.fromkeys(humanoid.BONES) | {name: shift_index(j) for name, j in rig.bones.items()}
    names = [*rig.names[:joint], "extra", *rig.names[joint:]]
    rig = Rig(names, parents, offsets, bones=bones, ends={shift_index(j): end for j, end in rig.ends.items()})
    rotation = Rotation.from_euler("xyz", euler_degrees, degrees=True).as_quat()
    return Clip(rig, clip.fps, np.insert(clip.rotations, joint, rotation, axis=1), clip.root)


@pytest.mark.parametrize(
    "displacements",
    [
        {"leftUpperArm": (0, 0.04, 0), "rightUpperArm": (0, 0.04, 0)},
        {"leftShoulder": (0, 0.04, 0)},
        {"neck": (0, 0, 0.03)},
        {"head": (0.02, 0.01, 0)},
        {"chest": (0.01, 0.01, 0.02)},
        {"rightLowerArm": (-0.01, 0, 0), "rightHand": (-0.01, 0.005, 0)},
        {"leftIndexProximal": (0, 0, 0.003)},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("file_format", ["glb", "bvh"])
def test_translation_moves_head_and_hands_on_rigid_bones(clip, tmp_path, caplog, displacements, file_format):
    translations = displace_bones(clip.rig, {bone: PULSE * peak for bone, peak in displacements.items()})
    if file_format == "bvh":
        actual = read_bvh(encode_translated_bvh(clip, translations))
    else:
        actual = load(write_translated_glb(tmp_path / "a.glb", clip, translations))
    expected = compute_expected_points(clip, translations)
    assert measure_error_mm(clip, expected) > 2.9
    assert measure_error_mm(actual, expected) < 1
    np.testing.assert_allclose(actual.rig.body.offsets, clip.rig.body.offsets, atol=1e-6)
    assert compute_max_angle_degrees(JointTrajectories(actual).palms, JointTrajectories(clip).palms) < 0.01
    assert not caplog.messages


def test_bvh_position_channels_near_zero_are_relative_to_the_offset(clip):
    joint, shrug = clip.rig.bones["leftUpperArm"], PULSE * (0, 0.04, 0)
    expected = compute_expected_points(clip, displace_bones(clip.rig, {"leftUpperArm": shrug}))
    assert measure_error_mm(read_bvh(encode_translated_bvh(clip, {joint: shrug})), expected) < 1


def test_translation_is_independent_of_bone_axes(clip, tmp_path):
    source = convert_rig_convention(clip, axes_seed=3)
    translations = displace_bones(source.rig, {"leftUpperArm": PULSE * (0.02, 0.02, 0.02)})
    actual = load(write_translated_glb(tmp_path / "a.glb", source, translations))
    assert measure_error_mm(actual, compute_expected_points(source, translations)) < 1


def test_shrug_raises_the_avatars_shoulder_in_a_clip_and_in_steps(clip, avatar, tmp_path):
    translations = displace_bones(clip.rig, {"leftUpperArm": PULSE * (0, 0.04, 0)})
    source = load(write_translated_glb(tmp_path / "a.glb", clip, translations))
    result, retargeter = retarget(source, avatar), Retargeter(source.rig, avatar)
    steps = [retargeter.step(*frame).rotations for frame in zip(source.rotations, source.root, strict=True)]
    np.testing.assert_allclose(steps, result.rotations, atol=1e-5)
    heights = [
        JointTrajectories(motion).points[30, humanoid.INDEX["leftUpperArm"], 1]
        for motion in (result, retarget(clip, avatar))
    ]
    assert heights[0] - heights[1] > 0.025


@pytest.mark.parametrize(
    ("bone", "peak_degrees"),
    [
        ("head", (35, 0, 10)),
        ("upperChest", (15, 10, 0)),
        ("leftHand", (0, 10, 0)),
        ("leftLittleProximal", (0, 3, 0)),
    ],
)
def test_extra_joint_moves_head_and_hands(clip, tmp_path, bone, peak_degrees):
    source = insert_joint(clip, bone, 0.4, PULSE * peak_degrees)
    expected = compute_expected_points(source)
    assert measure_error_mm(source, expected) > 2
    assert measure_error_mm(fit_rigid_motion(source, {})[0], expected) < 1
    assert measure_error_mm(load(write_animated_glb(tmp_path / "a.glb", source)), expected) < 1


def test_held_metacarpal_rotation_leaves_finger_directions_unchanged(clip, tmp_path):
    source = insert_joint(clip, "leftLittleProximal", 0.2, np.tile([0, 0, -18], (60, 1)))
    actual, expected = load(write_animated_glb(tmp_path / "a.glb", source)), compute_expected_points(source)
    points = actual.rig.world_points(actual.rotations, actual.root)
    for name in humanoid.list_finger_points("left", "Little"):
        np.testing.assert_allclose(points[name], expected[name], atol=1e-5)
    assert measure_error_mm(actual, expected) < 0.1


def test_motion_that_moves_no_end_point_is_returned_unchanged(clip):
    twisted = insert_joint(clip, "leftHand", 0.5, PULSE * (60, 0, 0))
    translations = displace_bones(twisted.rig, {"leftFoot": PULSE * (0, 0.05, 0), "neck": PULSE * 1e-6})
    assert fit_rigid_motion(twisted, translations)[0] is twisted


@pytest.mark.parametrize("scale", [1.04, 100])
def test_animated_scale_and_bone_lengths_resize_rig_and_skin(clip, tmp_path, peer, scale):
    rig = add_skin(clip.rig)
    translations = displace_bones(rig, {"leftHand": np.tile([0.02, 0, 0], (60, 1))})
    channels = {(joint, "translation"): rows for joint, rows in translations.items()}
    channels[0, "scale"] = np.full((60, 3), scale)
    source = replace(clip, root=clip.root * scale)
    actual = load(write_animated_glb(tmp_path / "a.glb", source, channels, *build_skinned_gltf(rig)))
    expected = {name: rows * scale for name, rows in compute_expected_points(clip, translations).items()}
    assert measure_error_mm(actual, expected) < 0.01 * scale
    assert actual.rig.skin.height == pytest.approx(rig.skin.height * scale, rel=1e-3)
    save(actual, tmp_path / "out.glb")
    position = peer("pose.js", tmp_path / "out.glb", 0.5)["positions"]["leftHand"]
    np.testing.assert_allclose(position, expected["leftHand"][30], atol=1e-4 * scale)


def test_face_joint_and_leg_translation_are_reported_once(clip, tmp_path, caplog):
    rig = clip.rig
    parents, offsets = [*rig.parents, rig.bones["head"]], [*rig.offsets, (0, 0.1, 0.08)]
    rig = Rig([*rig.names, "brow"], parents, offsets, bones=rig.bones, ends=rig.ends)
    brow_rotations = Rotation.from_rotvec(PULSE * (0.3, 0, 0)).as_quat()[:, None]
    source = Clip(rig, clip.fps, np.hstack([clip.rotations, brow_rotations]), clip.root)
    load(
        write_translated_glb(
            tmp_path / "a.glb", source, displace_bones(rig, {"leftFoot": PULSE * (0, 0.02, 0)})
        )
    )
    [message] = caplog.messages
    assert message.endswith("not played: face joints: 'brow'; translation of leg joints: 'leftFoot'")


def test_unreachable_and_implausible_translations_are_reported_once(clip, tmp_path, caplog):
    translations = displace_bones(clip.rig, {"leftIndexDistal": PULSE * (0.05, 0, 0)})
    translations[clip.rig.bones["rightHand"]] = np.zeros((60, 3))
    actual = load(write_translated_glb(tmp_path / "a.glb", clip, translations))
    [message] = caplog.messages
    assert "implausible translation of joints: 'rightHand'" in message
    assert "beyond the bones' reach: 'leftIndexTip " in message
    position = actual.rig.world_points(actual.rotations, actual.root)["rightHand"]
    np.testing.assert_allclose(position, compute_expected_points(clip)["rightHand"], atol=1e-5)
