"""Transitions keep the hands out of the body and out of each other."""

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Pose
from engines.synthesis.idle import compute_rest_pose
from engines.synthesis.pose_editor import WRISTS, EditablePose, get_pose_editor
from engines.synthesis.transition import BoundaryState, Transition
from tests.support.sentences import RIG

EDITOR = get_pose_editor(RIG)
HANDS = np.array([humanoid.get_indices(humanoid.list_hand_points(side)) for side in humanoid.SIDES])


def build_pose(left_wrist, right_wrist):
    """Return the pose with the wrists at these positions, in metres from the hips."""
    rotations, root = compute_rest_pose(RIG)
    poses = EditablePose(EDITOR, rotations[None])
    offsets = np.array([left_wrist, right_wrist]) / RIG.body.arm_length - poses.points[:, WRISTS]
    return Pose(poses.rotate_bones(poses.solve_wrist_offsets(offsets))[0], root)


def measure_gaps(rotations):
    """Return the least distance of a hand from the body, and from the other hand, in metres."""
    hands = JointTrajectories(Clip(RIG, 60, rotations, np.zeros((len(rotations), 3)))).points[:, HANDS]
    return RIG.surface.compute_distances(hands).min(), quat.length(
        hands[:, 0, :, None] - hands[:, 1, None]
    ).min()


def find_transition(start, end, previous=None):
    states = BoundaryState(start, previous or start, 1 / 60), BoundaryState(end, end, 1)
    return Transition.find_shortest(EDITOR, *states, np.full(len(RIG), 400.0), 1 / 60)


@pytest.mark.parametrize(
    "start, end, gap_index",
    [
        ([(0.3, 0, 0), (-0.24, 0.02, -0.1)], [(0.3, 0, 0), (0.04, 0.2, 0.19)], 0),
        ([(0.08, 0.3, 0.3), (-0.08, 0.3, 0.3)], [(-0.08, 0.31, 0.3), (0.08, 0.3, 0.3)], 1),
    ],
    ids=["through the hip", "through the other hand"],
)
def test_detour_clears_a_collision_and_keeps_both_ends(start, end, gap_index):
    start, end = build_pose(*start), build_pose(*end)
    direct = quat.slerp(start.rotations, end.rotations, np.linspace(0, 1, 40)[:, None])
    rotations = find_transition(start, end).rotations
    assert measure_gaps(direct)[gap_index] < [-0.01, 0.01][gap_index]
    assert measure_gaps(rotations)[gap_index] > [0.01, 0.03][gap_index]
    assert quat.compute_angle_degrees(rotations[[0, -1]], direct[[0, -1]]).max() < 1e-3
    assert quat.compute_angle_degrees(rotations[1:], rotations[:-1]).max() * 60 <= 400.1


def test_clear_path_is_direct():
    start, end = build_pose((0.3, 0.2, 0.3), (-0.3, 0.2, 0.3)), build_pose((0.2, 0.5, 0.3), (-0.2, 0.4, 0.3))
    rotations = find_transition(start, end).rotations
    via_angles = sum(quat.compute_angle_degrees(rotations, pose.rotations) for pose in (start, end))
    np.testing.assert_allclose(via_angles - via_angles[0], 0, atol=1e-3)


def test_velocity_does_not_carry_a_hand_past_its_contact():
    previous, start = (build_pose((0.3, 0, 0), (-0.05, 0.36, depth)) for depth in (0.2, 0.17))
    rotations = find_transition(start, build_pose((0.3, 0, 0), (-0.1, 0.4, 0.35)), previous).rotations
    start_gap = measure_gaps(rotations[:1])[0]
    assert start_gap < 0.03
    assert measure_gaps(rotations)[0] > start_gap - 0.003
