"""Random human poses on random bodies: no joint passes its limit, and the output is continuous."""

import numpy as np
import pytest

from engines.geometry import joint_limits
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.humanoid import BONES, INDEX, PARENT, SIDE_SIGN
from engines.motion.mirror import MIRROR_ROTATION
from engines.procedural.bodies import generate_random_rig, generate_random_surface
from signcast import Clip, Pose, Retargeter, retarget

POSE_COUNT = 150
TOLERANCE_DEGREES = 0.5


def generate_body(rng, stylised):
    rig = generate_random_rig(rng, stylised)
    rig.surface = generate_random_surface(rig.body, rng, stylised)
    return rig


def sample_human_poses(rng):
    """Return canonical poses whose joints are within a human's range; a fifth of the elbows are straight."""

    def rotate_about(axis, low, high):
        return quat.from_axis_angle(axis, np.radians(rng.uniform(low, high, POSE_COUNT)))

    local = quat.from_rotation_vector(rng.normal(0, 0.1, (POSE_COUNT, len(BONES), 3)))
    for side, sign in SIDE_SIGN.items():
        swing = quat.multiply(rotate_about(quat.Y, -120, 20), rotate_about(quat.Z, -88, 70))
        elbow = np.where(rng.random((POSE_COUNT, 1)) < 0.2, quat.IDENTITY, rotate_about(quat.Y, -145, 0))
        wrist = quat.multiply(rotate_about(quat.Z, -70, 70), rotate_about(quat.Y, -20, 20))
        arm = [
            quat.multiply(swing, rotate_about(quat.X, -70, 50)),
            elbow,
            quat.multiply(rotate_about(quat.X, -150, 10), wrist),
        ]
        indices = humanoid.get_indices(humanoid.list_arm_bones(side)[1:])
        local[:, indices] = np.stack(arm, axis=1) * (1 if sign > 0 else MIRROR_ROTATION)
    for bone in BONES[1:]:
        local[:, INDEX[bone]] = quat.multiply(local[:, INDEX[PARENT[bone]]], local[:, INDEX[bone]])
    return local


def to_clip(rig, canonical):
    return Clip(
        rig, 30, *HumanoidAdapter(rig).from_humanoid(Pose(canonical, np.tile(quat.Y, (len(canonical), 1))))
    )


def compute_angles(a, b):
    return np.degrees(np.arccos(np.vecdot(quat.normalize(a), quat.normalize(b)).clip(-1, 1)))


def measure_joints(clip, side):
    """Return each limited joint's angles [T] by its limit, and the clavicle's vectors."""
    points = clip.rig.world_points(clip.rotations, clip.root)
    chain = [*humanoid.list_arm_bones(side), side + "MiddleProximal"]
    clavicle, upper_arm, forearm, palm = np.diff([points[bone] for bone in chain], axis=0)
    chest = (
        HumanoidAdapter(clip.rig)
        .to_humanoid(Pose(clip.rotations, clip.root))
        .rotations[:, INDEX["upperChest"]]
    )
    shoulder_axis = np.multiply(joint_limits.SHOULDER_AXIS, [SIDE_SIGN[side], 1, 1])
    angles = {
        "CLAVICLE_DEGREES": compute_angles(
            clavicle, quat.rotate(chest, clip.rig.body.offsets[INDEX[chain[1]]])
        ),
        "SHOULDER_DEGREES": compute_angles(upper_arm, quat.rotate(chest, shoulder_axis)),
        "ELBOW_DEGREES": compute_angles(upper_arm, forearm),
        "WRIST_DEGREES": compute_angles(forearm, palm),
    }
    return angles, clavicle


@pytest.mark.parametrize("seed", range(12))
def test_no_joint_passes_its_limit(seed):
    rng = np.random.default_rng(seed)
    signer, avatar = generate_body(rng, seed % 4 == 3), generate_body(rng, seed % 2 == 1)
    clip = to_clip(signer, sample_human_poses(rng))
    copied, result = (retarget(clip, avatar, method) for method in ("copy", "full"))
    for side in SIDE_SIGN:
        (copied_angles, copied_clavicle), (angles, clavicle) = (
            measure_joints(c, side) for c in (copied, result)
        )
        for name, values in angles.items():
            limits = np.maximum(getattr(joint_limits, name), copied_angles[name])
            assert (values - limits).max() < TOLERANCE_DEGREES, name
        correction = compute_angles(clavicle, copied_clavicle).max()
        assert 1 < correction < joint_limits.CLAVICLE_CORRECTION_DEGREES + TOLERANCE_DEGREES


@pytest.mark.parametrize("seed", range(8))
def test_small_step_in_the_input_gives_a_small_step_in_the_output(seed):
    rng = np.random.default_rng(100 + seed)
    signer, avatar = generate_body(rng, False), generate_body(rng, seed % 2 == 1)
    poses = sample_human_poses(rng)
    steps = quat.from_rotation_vector(
        quat.normalize(rng.normal(size=(*poses.shape[:2], 3))) * np.radians(0.1)
    )
    retargeter = Retargeter(signer, avatar)

    def measure_changes(start, step, substep_count):
        """Return the output's largest change in each substep from `start`, each solved as a first frame."""
        fractions = np.linspace(0, 1, substep_count + 1)[:, None]
        clip, outputs = to_clip(signer, quat.slerp(start, quat.multiply(step, start), fractions)), []
        for frame in zip(clip.rotations, clip.root, strict=True):
            retargeter.reset()
            outputs.append(retargeter.step(*frame).rotations)
        return quat.compute_angle_degrees(np.array(outputs[:-1]), np.array(outputs[1:])).max(axis=1)

    changes = np.array([measure_changes(*pair, 1)[0] for pair in zip(poses, steps, strict=True)])
    assert np.quantile(changes, 0.9) < 1
    # A steep response shrinks with the step, and a jump does not.
    for index in np.flatnonzero(changes > 1):
        assert measure_changes(poses[index], steps[index], 50).max() < 1
