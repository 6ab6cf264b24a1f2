from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.procedural.signing import generate_clip
from engines.synthesis.cues import Cue, build_clip_cues
from engines.synthesis.sequencer import Sequencer
from engines.synthesis.sign import Sign
from signcast import Clip, Marker, load
from tests.support.letters import build_letter_take
from tests.support.sentences import get_sign, play_cues


@pytest.fixture(scope="module", params=["generated", "real"])
def signs(request, signing):
    if request.param == "generated":
        return [Sign.from_clip(generate_clip(signing.rig, seed, sign_count=1)) for seed in range(20)]
    paths = sorted((request.getfixturevalue("data") / "signing/ngt").glob("[a-y]*.bvh"))
    return [Sign.from_clip(load(path)) for path in paths[:20]]


def play_signs(signs, tick_seconds=1 / 60):
    """Return the sequenced clip, and the start and end frame [N, 2] of each sign's untrimmed range."""
    sequencer, poses, marker_frames = Sequencer(signs[0].clip.rig), [], []
    for sign in signs:
        sequencer.queued_cues.append(
            Cue(sign, [Marker(index / sign.clip.fps, "gloss", "") for index in (sign.start, sign.end)])
        )
    while sequencer.is_busy:
        frame = sequencer.advance(tick_seconds)
        marker_frames += [len(poses)] * len(frame.markers)
        poses.append(frame.pose)
    return Clip(sequencer.rig, 60, *map(np.array, zip(*poses, strict=True))), np.reshape(
        marker_frames, (-1, 2)
    )


def test_transition_speed_does_not_exceed_peak_sign_speed(signs):
    clip, marker_frames = play_signs(signs)
    speeds = quat.compute_angle_degrees(clip.rotations[1:], clip.rotations[:-1]) * 60
    transition_frames = np.concatenate(
        [np.arange(end, start) for end, start in marker_frames.ravel()[1:-1].reshape(-1, 2)]
    )
    peak_speeds = np.max([sign.peak_speeds for sign in signs], axis=0)
    assert (speeds[transition_frames].max(axis=0) <= np.maximum(peak_speeds, 45) * 1.001).all()


def test_each_sign_plays_completely_from_its_start_marker(signs):
    clip, marker_frames = play_signs(signs)
    for sign, (start, end) in zip(signs, marker_frames, strict=True):
        assert abs((end - start) - (sign.end - sign.start) * 60 / sign.clip.fps) <= 1
        error_degrees = quat.compute_angle_degrees(
            clip.rotations[start], sign.clip.rotations[sign.start]
        ).max()
        assert error_degrees < (
            1e-3 if sign is not signs[0] or sign.clip.fps == 60 else sign.peak_speeds.max() / 60
        )


def test_trimming_preserves_holds_and_contacts(signs):
    assert len(play_signs(signs)[0]) / 60 < 0.85 * sum(sign.duration_seconds for sign in signs)
    for sign in signs:
        trajectories = JointTrajectories(sign.clip)
        is_raised = (trajectories.wrists[..., 1] - trajectories.wrists[0, :, 1]).max(axis=1) > 0.25
        is_stationary = np.append(
            quat.length(np.diff(trajectories.wrists, axis=0)).max(axis=(1, 2)) * sign.clip.fps < 0.1, False
        )
        in_contact = quat.length(trajectories.compute_inter_hand_vectors()).min(axis=(1, 2)) < 0.2
        required_frames = np.flatnonzero(is_raised & (is_stationary | in_contact))
        assert required_frames.min(initial=sign.start) >= sign.start
        assert required_frames.max(initial=0) <= sign.end


def test_playback_speed_scales_total_duration(signs):
    # Each of the three signs and three transitions is rounded up to a multiple of the tick.
    assert len(play_signs(signs[:3], 2 / 60)[0]) == pytest.approx(len(play_signs(signs[:3])[0]) / 2, abs=6)


def test_finished_marker_is_on_the_last_frame_of_a_clip():
    sign = get_sign("ONE-HAND")
    frames = play_cues(build_clip_cues(sign)).marker_frames
    assert frames["finished"][0] - frames["started"][0] == sign.end - sign.start


@pytest.mark.parametrize(("rise_seconds", "is_played"), [(0.6, False), (2.5, True)])
def test_slow_rise_is_a_sign_and_a_quick_one_is_a_lead_in(rise_seconds, is_played):
    take = build_letter_take("B", round(120 * rise_seconds))
    sign = Sign.from_clip(replace(take, fps=60))
    heights = JointTrajectories(sign.clip).wrists[:, 1, 1]
    played_fraction = (heights.max() - heights[sign.start]) / np.ptp(heights)
    assert played_fraction > 0.65 if is_played else played_fraction < 0.1
