"""The skin metrics, on rigs made of spheres, whose gaps and depths are known exactly."""

from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.comparison import MeasuredClip, compare_clips
from engines.evaluation.metrics import compute_percentiles, summarize_metrics
from engines.evaluation.skin_contacts import BODY_PARTS, measure_skin_contacts
from engines.evaluation.worst_frames import find_worst_frames
from engines.motion import quaternion as quat
from engines.motion.humanoid import SIDE_SIGN, SIDES
from engines.motion.skin import Mesh
from engines.motion.surface_mesh import build_unit_sphere
from engines.procedural.bodies import SIGNER, build_rig
from signcast import Clip, Rig, load
from tests.support.faces import build_face_mesh, write_face_glb
from tests.support.rigs import convert_rig_convention, get_unreal_name

SKELETON = build_rig(SIGNER)
HAND_RADIUS, BODY_RADIUS = 0.04, 0.12
HAND_MM_PER_METRE = 185 / SKELETON.body.hand_length
FACE_SHAPES = ("jawOpen", "mouthPucker", "browInnerUp", "eyeBlinkLeft", "eyeBlinkRight")
PART_BONES = {"head": "head", "torso": "chest", "hips": "leftUpperLeg"}


def get_position(bone):
    return SKELETON.rest_positions[SKELETON.bones[bone]]


def build_sphere(bone, radius, select_faces=None):
    """Return a sphere on `bone`; a hand's lies beyond its wrist. `select_faces` maps centres to a mask."""
    directions, triangles = build_unit_sphere(20)
    centre = get_position(bone) + quat.X * radius * SIDE_SIGN.get(bone.removesuffix("Hand"), 0)
    if select_faces:
        triangles = triangles[select_faces(directions[triangles].mean(axis=1))]
    joints = np.full((len(directions), 1), SKELETON.bones[bone])
    return Mesh(directions * radius + centre, triangles, joints, np.ones(joints.shape))


def build_sphere_rig(hand_radius=HAND_RADIUS, head_parts=None):
    parts = [build_sphere(side + "Hand", hand_radius) for side in SIDES]
    parts += [build_sphere(PART_BONES[part], BODY_RADIUS) for part in ("torso", "hips")]
    mesh = replace(Mesh.join([*parts, *(head_parts or [build_sphere("head", BODY_RADIUS)])]), height=1.75)
    return Rig(SKELETON.names, SKELETON.parents, SKELETON.offsets, ends=SKELETON.ends, mesh=mesh)


def pose_hands(rig, centres_by_frame, point_offset=HAND_RADIUS):
    """Return a clip with the point `point_offset` beyond each wrist at its centre. Hands keep their axes."""
    rotations = np.tile(rig.rest_rotations, (len(centres_by_frame), 1, 1))
    for frame, centres in zip(rotations, centres_by_frame, strict=True):
        for side, centre in centres.items():
            joints = [rig.bones[side + part] for part in ("UpperArm", "LowerArm", "Hand")]
            shoulder, elbow, wrist = rig.rest_positions[joints]
            target = centre - quat.X * SIDE_SIGN[side] * point_offset - shoulder
            upper, lower, distance = map(np.linalg.norm, (elbow - shoulder, wrist - elbow, target))
            along = (upper**2 - lower**2 + distance**2) / (2 * distance)
            bend = quat.normalize(quat.reject(-quat.Z, target / distance)) * np.sqrt(upper**2 - along**2)
            elbow_offset = target / distance * along + bend
            upper_rotation = quat.from_two_vectors(elbow - shoulder, elbow_offset)
            lower_rotation = quat.from_two_vectors(wrist - elbow, target - elbow_offset)
            frame[joints] = (
                upper_rotation,
                quat.multiply(quat.inverse(upper_rotation), lower_rotation),
                quat.inverse(lower_rotation),
            )
    return Clip(rig, 30, rotations, np.zeros((len(rotations), 3)))


def pose_gaps(rig, gaps_mm, radius=HAND_RADIUS):
    """Return a clip in which the left hand is above the right, with `gaps_mm` between their skins."""
    centre = get_position("chest") + np.array([0, 0.1, 0.3])
    distances = 2 * radius + np.array(gaps_mm) / HAND_MM_PER_METRE
    return pose_hands(rig, [{"left": centre + quat.Y * d, "right": centre} for d in distances], radius)


def pose_depths(rig, part, depths_mm):
    """Return a clip in which the left hand is `depths_mm` inside the front of the sphere of `part`."""
    distances = BODY_RADIUS + HAND_RADIUS - np.array(depths_mm) / 1000
    direction = quat.normalize(np.array([0.4, 0.5 if part == "hips" else 0, 1]))
    return pose_hands(rig, [{"left": get_position(PART_BONES[part]) + direction * d} for d in distances])


def compare(source, result, signer=None):
    return compare_clips(MeasuredClip(source, signer), MeasuredClip(result), with_proximity=False)


@pytest.fixture(scope="module")
def rig():
    return build_sphere_rig()


def test_hand_gap_is_the_signed_distance_between_the_skins(rig):
    gaps_mm = [-15, -4, 0, 3, 20]
    np.testing.assert_allclose(measure_skin_contacts(pose_gaps(rig, gaps_mm)).hand_gaps, gaps_mm, atol=0.8)


@pytest.mark.parametrize("part", BODY_PARTS)
def test_depth_is_attributed_to_its_hand_and_part(rig, part):
    expected = np.zeros((3, 2, len(BODY_PARTS)))
    expected[1:, 0, list(BODY_PARTS).index(part)] = 12, 30
    depths = measure_skin_contacts(pose_depths(rig, part, [-8, 12, 30])).body_depths
    np.testing.assert_allclose(depths, expected, atol=2)


def test_depth_is_from_the_outer_layer_of_an_open_inverted_mesh():
    outer = build_sphere("head", BODY_RADIUS, lambda centres: centres[:, 1] > -0.9)
    layers = [replace(outer, triangles=outer.triangles[:, ::-1]), build_sphere("head", BODY_RADIUS - 0.02)]
    depths = measure_skin_contacts(
        pose_depths(build_sphere_rig(head_parts=layers), "head", [-8, 30])
    ).body_depths
    np.testing.assert_allclose(depths[:, 0, 0], [0, 30], atol=2)


def test_a_hand_behind_a_sheet_of_hair_is_not_inside():
    fringe = build_sphere("head", BODY_RADIUS + 0.07, lambda centres: centres[:, 2] > 0.8)
    rig = build_sphere_rig(head_parts=[build_sphere("head", BODY_RADIUS), fringe])
    assert measure_skin_contacts(pose_depths(rig, "head", [-10, -25])).body_depths.max() < 10


def test_thick_hands_merge_although_their_bones_are_right(rig):
    source = pose_gaps(rig, [1, 60])
    result = replace(source, rig=build_sphere_rig(HAND_RADIUS + 0.006))
    means = summarize_metrics([compare(source, result).samples])
    # Each sphere also moves 6 mm outward, so the centres are 12 mm apart sideways.
    distance = np.hypot(2 * HAND_RADIUS + 1 / HAND_MM_PER_METRE, 0.012)
    expected_gap = (distance - 2 * (HAND_RADIUS + 0.006)) * HAND_MM_PER_METRE
    assert means["skin_gap_mm"] == pytest.approx(expected_gap, abs=0.8)
    assert means["skin_gap_error_mm"] == pytest.approx(1 - expected_gap, abs=0.8)
    assert (means["hand_penetration_percent"], means["place_percent"]) == (50, 0)


def test_separating_overlapping_hands_is_not_an_error(rig):
    errors = compare(pose_gaps(rig, [-8, -8]), pose_gaps(rig, [-2, 4])).samples["skin_gap_error_mm"]
    np.testing.assert_allclose(errors, [0, 4], atol=0.8)


def test_only_penetration_beyond_the_sources_is_a_fault(rig):
    source = pose_depths(rig, "hips", [-8, 28] + [-8] * 38)
    result = pose_depths(rig, "hips", [5, 30] + [-8] * 37 + [25])
    comparison = compare(source, result)
    assert np.flatnonzero(comparison.samples["hips_penetration_percent"]).tolist() == [39]
    [fault] = (f for f in find_worst_frames("", MeasuredClip(source), comparison.frame_errors) if f.is_fault)
    assert (fault.frame, fault.side, fault.error_type.part, fault.is_estimated) == (39, "left", "hips", False)
    assert fault.error_mm == pytest.approx(25, abs=2)


def test_a_source_with_no_skin_is_assumed_outside_unless_a_signer_supplies_one(rig):
    result = pose_depths(rig, "torso", [30])
    source = convert_rig_convention(replace(result, rig=SKELETON), get_unreal_name, scale=100, axes_seed=3)
    assert compare(source, result).samples["torso_penetration_percent"].tolist() == [100]
    assert compare(source, result, rig).samples["torso_penetration_percent"].tolist() == [0]
    assert (MeasuredClip(source).has_full_skin, MeasuredClip(source, rig).has_full_skin) == (False, True)


def test_face_place_is_relative_to_each_faces_own_features(tmp_path):
    face, clips = build_face_mesh(5), []
    face = replace(face, shapes={name: face.shapes[name] for name in FACE_SHAPES})
    # `write_face_glb` puts the eyes at this offset. The second face is longer, so its mouth is lower.
    eyes = get_position("head") + np.array([0, 0.08, 0.1])
    for index, stretch in enumerate((1, 1.25)):
        mesh = face.transform(lambda points, stretch=stretch: points * [1, stretch, 1])
        rig = load(write_face_glb(tmp_path / f"{index}.glb", SKELETON, mesh)).rig
        # The wrist is the nearest point: the fingers extend sideways, away from the face.
        clips.append(
            [pose_hands(rig, [{"left": eyes + np.array([0, -drop, 0.01])}], 0) for drop in (0.066, 0.0825)]
        )
    (source, _), (same_position, same_feature) = clips
    assert compare(source, same_feature).samples["face_place_mm"].max() < 3
    assert compare(source, same_position).samples["face_place_mm"] == pytest.approx([68 * 0.2], abs=3)


def test_percentiles_are_on_the_worse_side_and_omit_rates():
    values = np.arange(101.0)
    samples = dict.fromkeys(("contact_mm", "velocity_r", "inside_percent"), values) | {"pinch_mm": values[:0]}
    assert compute_percentiles([samples]) == {"contact_mm": 95, "velocity_r": 5, "pinch_mm": None}
