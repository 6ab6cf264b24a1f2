"""The motion between utterances."""

from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.motion.surface import SurfaceProportions
from engines.synthesis.idle import IdleMotion
from engines.synthesis.sign import Sign
from signcast import Clip
from tests.support.rigs import add_skin
from tests.support.sentences import RIG, get_clip, move_clip, play_sentence


def sample_motion(motion, seconds, fps):
    """Return the trajectories and face weights [T, F] of `seconds` of `motion`."""
    poses, weights = zip(*map(motion.sample_frame, 1e5 + np.arange(0, seconds, 1 / fps)), strict=True)
    clip = Clip(motion.rig, fps, *map(np.array, zip(*poses, strict=True)))
    return JointTrajectories(clip), np.array(weights)


@pytest.mark.parametrize("width", [1, 1.9])
def test_arms_hang_just_outside_the_hips(width):
    rig = add_skin(RIG, SurfaceProportions(widths=(width, width, 1)))
    trajectories, _ = sample_motion(IdleMotion(rig), 20, 2)
    hip_width = rig.skin.vertices[rig.skin.vertices[:, 1] < 0.1, 0].max()
    gaps = np.abs(trajectories.hands[..., 0]).min() * rig.body.hand_length - hip_width
    assert 0 < gaps < 0.1
    assert trajectories.wrists[..., 1].max() < -0.8


def test_signer_breathes_shifts_and_blinks_with_still_feet(avatar):
    motion = IdleMotion(avatar)
    trajectories, weights = sample_motion(motion, 40, 30)
    ranges = np.ptp(trajectories.points, axis=0).max(axis=1)
    assert 0.003 < ranges[INDEX["leftUpperArm"]] < 0.04 and 0.01 < ranges[INDEX["head"]] < 0.05
    assert ranges[[INDEX["hips"], INDEX["leftFoot"], INDEX["rightToes"]]].max() < 1e-9
    assert quat.length(np.diff(trajectories.points, axis=0)).max() < 0.002
    assert motion.face_names == ("eyeBlinkLeft", "eyeBlinkRight")
    blink_intervals = np.diff(np.flatnonzero(np.diff((weights[:, 0] > 0.9).astype(int)) > 0)) / 30
    assert len(blink_intervals) >= 8 and np.ptp(blink_intervals) > 1 and weights.mean() < 0.06


def test_sentence_starts_and_ends_near_the_idle_pose():
    idle_points = sample_motion(IdleMotion(RIG), 20, 2)[0].points
    end_points = play_sentence(["TWO-HANDS"]).trajectories.points[[0, -1], None]
    assert quat.length(end_points - idle_points).max() < 0.04


def test_idle_clip_is_anchored_and_loops_without_a_jump(avatar):
    clip = get_clip("ONE-HAND")
    clip = Clip(RIG, 60, clip.rotations[:60], clip.root[:60])
    clip = replace(move_clip(clip, 180, (1, 0, 0)), face={"mouthSmileLeft": np.linspace(0, 1, 60)})
    motion = IdleMotion(avatar, Sign.from_clip(clip))
    trajectories, weights = sample_motion(motion, 3, 60)
    assert np.ptp(trajectories.wrists[:, 1, 1]) > 0.2 and trajectories.wrists[:, 1, 0].max() < 0
    assert quat.length(np.diff(trajectories.wrists, axis=0)).max() < 0.15
    assert motion.face_names == ("mouthSmileLeft",) and np.abs(np.diff(weights[:, 0])).max() < 0.05
