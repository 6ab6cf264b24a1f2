"""Contacts with the body and the other arm, measured on skinned meshes."""

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.motion import humanoid
from engines.motion.humanoid import INDEX
from engines.motion.skin import build_skinning_matrix, compute_spine_axes
from engines.motion.surface import NAMED_SURFACE_POINTS, SurfaceProportions
from engines.procedural.bodies import AVATAR, SIGNER, Proportions, build_rig
from engines.procedural.signing import generate_clip
from signcast import retarget
from tests.support.rigs import add_skin

RIGHT_HAND = humanoid.get_indices(humanoid.list_hand_points("right"))


@pytest.fixture(scope="module")
def source():
    return generate_clip(add_skin(build_rig(SIGNER)), seed=4, sign_count=60, fps=24)


@pytest.fixture(scope="module")
def stylised_avatar():
    return add_skin(build_rig(AVATAR), SurfaceProportions(head=(1.7, 1.5, 1.7), depths=(1.4, 1.5, 1.4)))


@pytest.fixture(scope="module")
def trajectories_by_method(source, stylised_avatar):
    return {"source": JointTrajectories(source)} | {
        method: JointTrajectories(retarget(source, stylised_avatar, method)) for method in ("copy", "full")
    }


def compute_surface_gaps(trajectories, point_index):
    """Return the distance [T], in body heights, from surface point `point_index` to the right hand's nearest
    point."""
    surface = trajectories.rig.surface
    posed = build_skinning_matrix(surface.points, surface.weights, trajectories.rig.body.spine)[
        point_index
    ] @ compute_spine_axes(trajectories.rotations)
    hand = trajectories.points[:, RIGHT_HAND] - trajectories.points[:, :1]
    return np.linalg.norm(hand - posed[:, None], axis=-1).min(axis=1) / surface.height


def test_hands_preserve_body_gap_without_penetration(trajectories_by_method):
    copy, full = (
        summarize_metrics([compute_metrics(trajectories_by_method["source"], trajectories_by_method[method])])
        for method in ("copy", "full")
    )
    assert copy["inside_percent"] > 10
    assert full["inside_percent"] < 1.3
    assert full["body_gap_percent"] < 0.9


@pytest.mark.parametrize("point_name", ["mouth", "nose", "forehead", "chest"])
def test_body_contact_preserves_its_surface_point(trajectories_by_method, point_name):
    source, _, full = (
        compute_surface_gaps(trajectories, NAMED_SURFACE_POINTS[point_name])
        for trajectories in trajectories_by_method.values()
    )
    assert np.median(np.abs(full - source)[source < 0.02]) < 0.008


def test_hand_to_forearm_contact_is_preserved(trajectories_by_method):
    def compute_forearm_gaps(trajectories):
        elbow, wrist = (trajectories.points[:, INDEX[bone], None] for bone in ("leftLowerArm", "leftHand"))
        forearm = wrist + (elbow - wrist) * np.linspace(0.3, 1, 15)[:, None]
        distances = np.linalg.norm(trajectories.points[:, RIGHT_HAND, None] - forearm[:, None], axis=-1)
        return distances.min(axis=(1, 2)) / trajectories.rig.body.hand_length

    source, copy, full = map(compute_forearm_gaps, trajectories_by_method.values())
    touching = source < 0.25
    assert touching.sum() > 10
    assert np.abs(full - source)[touching].mean() < 0.3 * np.abs(copy - source)[touching].mean()


def test_elbows_do_not_flip_at_full_reach(source):
    def compute_hinge_axes(trajectories):
        shoulder, elbow, wrist = (
            trajectories.points[:, INDEX[bone]] for bone in humanoid.list_arm_bones("right")[1:]
        )
        return np.cross(elbow - shoulder, wrist - elbow)

    short_armed_rig = build_rig(Proportions(shoulder_width=0.62, arm=0.4))
    assert (
        np.vecdot(
            compute_hinge_axes(JointTrajectories(source)),
            compute_hinge_axes(JointTrajectories(retarget(source, short_armed_rig))),
        ).min()
        > 0
    )


def test_wrists_are_stationary_throughout_a_hold(source, stylised_avatar):
    rotations = source.rotations[np.r_[100:140, [140] * 60, 141:160]]
    result = retarget(type(source)(source.rig, 24, rotations, source.root[: len(rotations)]), stylised_avatar)
    displacements = np.linalg.norm(np.diff(JointTrajectories(result).wrists, axis=0), axis=-1).max(axis=1)
    assert displacements[40:99].max() < 0.01
    assert displacements[46:99].max() < 0.002
    assert displacements[90:99].max() < 1e-5
