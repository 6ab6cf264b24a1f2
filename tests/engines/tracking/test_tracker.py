"""Generated poses and motion, through the reader of live image landmarks."""

import json

import numpy as np
import pytest

from benchmarks.landmark_noise import project_landmarks
from benchmarks.landmarks import compare_clips, compute_face_gaps, encode_frames, select_frames, track_live
from engines.evaluation.metrics import JointTrajectories, summarize_metrics
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.tracking import hand_model as model
from engines.tracking.hand_fit import HandFitter, HandShape
from engines.tracking.landmarks import NOSE, SHOULDERS, WRISTS, Landmarks
from realtime.protocols.landmarks import LandmarkReader
from realtime.protocols.types import StreamError
from signcast import load

FPS, HAND_PIXELS, SHOULDER_PIXELS = 30, 100, 180
AVERAGE_BONES = model.build_bone_vectors(model.AVERAGE_SHAPE)
FINGERS_UP_PALM_FORWARD = np.array([[0, 0, -1.0], [1, 0, 0], [0, -1, 0]])


def pose_hand(flexion_degrees=(0, 0, 0), matrix=FINGERS_UP_PALM_FORWARD):
    """Return a left hand [21, 3] in hand lengths, whose four fingers have `flexion_degrees`."""
    state = model.MEAN_STATE.copy()
    state[model.FINGER_FLEXIONS] = np.radians(flexion_degrees)
    return model.pose_hands(state[None], matrix[None], AVERAGE_BONES).points[0]


def fit_hand(points):
    fitter = HandFitter(HandShape(AVERAGE_BONES, 1.0))
    return [fitter.fit_frame(points[None], slice(0, 1), np.ones(1)) for _ in range(5)][-1].points[0]


def build_still_landmarks(wrists, hands, frame_count=30):
    """Return jittering pixel landmarks, with `wrists` [2, 2] and `hands` [2, 21, 3] in hand lengths."""
    body = np.zeros((33, 3))
    body[SHOULDERS, 0] = SHOULDER_PIXELS / 2, -SHOULDER_PIXELS / 2
    body[[NOSE, 7, 8]] = (0, 105, 55), (40, 116, 0), (-40, 116, 0)
    body[[13, 14]] = (120, -125, 0), (-120, -125, 0)
    body[WRISTS, :2] = np.multiply(wrists, HAND_PIXELS)
    hands = body[WRISTS, None] + np.multiply(hands, HAND_PIXELS)
    jitter = np.random.default_rng(0).normal(0, 0.3, (frame_count, 2, 21, 3))
    return Landmarks(np.tile(body, (frame_count, 1, 1)), hands + jitter)


def track_last_part(landmarks):
    return JointTrajectories([*track_live([*encode_frames(landmarks, FPS)], FPS, [])][-1])


def test_noisy_signing_keeps_its_handshapes_and_palms(signing):
    clip = select_frames(signing, slice(0, 440, 2))
    landmarks = project_landmarks(JointTrajectories(clip), clip.fps, np.random.default_rng(0))
    result = [*track_live([*encode_frames(landmarks, clip.fps)], clip.fps, [])][-1]
    source = select_frames(clip, slice(len(clip) - len(result), None))
    metrics = summarize_metrics([compare_clips(source, result)])
    assert len(result) > 100
    assert metrics["handshape_deg"] < 10
    assert metrics["palm_deg"] < 10


def test_later_frames_do_not_change_earlier_poses(short):
    frames = [*encode_frames(project_landmarks(JointTrajectories(short), 60, np.random.default_rng(0)), 60)]
    part, whole = (next(track_live(frames[:count], 60, [])) for count in (1, 30))
    assert np.array_equal(part.rotations[0], whole.rotations[0])


@pytest.mark.parametrize("depth_gain", [0.5, 1.0])
def test_fist_stays_closed_when_its_depth_is_compressed(depth_gain):
    expected = pose_hand((85, 100, 60))
    assert quat.length(fit_hand(expected * (1, 1, depth_gain)) - expected)[8::4].max() < 0.06


def test_finger_bent_backward_stays_within_its_joint_limit():
    bones = quat.normalize(np.diff(fit_hand(pose_hand((0, -60, 0), np.eye(3)))[5:8], axis=0))
    assert np.degrees(np.arccos(bones[0] @ bones[1])) < 18


def test_ring_that_is_closed_in_the_image_closes_in_depth():
    hand = pose_hand((45, 45, 25))
    hand[2:5] += np.outer([0.3, 0.65, 1], hand[8] - hand[4] - (0, 0.05, 0.12))
    fitted = fit_hand(hand)
    assert np.linalg.norm(fitted[8] - fitted[4]) < 0.04


def test_fingertips_that_meet_in_the_image_touch():
    pointing_inward = quat.to_matrix(quat.from_axis_angle(quat.Z, 1.2)) @ FINGERS_UP_PALM_FORWARD
    left, right = pose_hand(matrix=pointing_inward), pose_hand((40, 0, 0), pointing_inward) * (-1, 1, 1)
    wrists = (0, -0.3) - np.array([left[12, :2], right[12, :2]]) + [(0.03, 0), (-0.03, 0)]
    assert abs(left[12, 2] - right[12, 2]) > 0.3
    result = track_last_part(build_still_landmarks(wrists, [left, right]))
    assert quat.length(result.compute_inter_hand_vectors()[-1]).min() < 0.2


@pytest.mark.parametrize(("x", "touches"), [(0, True), (1.3, False)])
def test_fingertip_over_the_face_touches_it(x, touches):
    toward_face = quat.to_matrix(quat.from_axis_angle(quat.Y, np.pi)) @ FINGERS_UP_PALM_FORWARD
    hand = pose_hand((50, 10, 5), toward_face)
    wrists = [(x, 0.8) - hand[12, :2], (-1, -2.6)]
    result = track_last_part(build_still_landmarks(wrists, [hand, np.full((21, 3), np.nan)]))
    assert (-0.03 < compute_face_gaps(result)[-1, 0] < 0.1) == touches


@pytest.mark.parametrize("wrist", [(0.1, -2.0), (0.1, -2.9)], ids=["low", "below the image"])
def test_untracked_hand_hangs_at_the_side(wrist):
    hands = [np.full((21, 3), np.nan), pose_hand() * (-1, 1, 1)]
    result = track_last_part(build_still_landmarks([wrist, (-1, 0)], hands))
    left, right = result.wrists[-1]
    assert result.points[-1, INDEX["leftHand"], 0] > result.points[-1, INDEX["leftUpperArm"], 0]
    assert left[1] < -0.9 < -0.2 < right[1]


def test_hand_of_zero_size_counts_as_undetected():
    landmarks = build_still_landmarks([(1, 0), (-1, 0)], [pose_hand(), pose_hand() * (-1, 1, 1)], 4)
    landmarks.hands[2, 0] = 0
    reader = LandmarkReader()
    frames = [reader.read_frame(data) for data in encode_frames(landmarks, FPS)]
    assert [frame.hands[0] for frame in frames] == [True, True, False, True]
    assert np.isfinite([frame.rotations for frame in frames]).all()


def test_face_points_open_the_jaw_and_must_be_complete():
    landmarks = build_still_landmarks([(1, 0), (-1, 0)], [pose_hand()] * 2, 1)
    frame = json.loads(next(encode_frames(landmarks, FPS)))
    points = {str(index): (0.5, 0.3, 0) for index in range(468)}
    points |= {"454": (0.575, 0.3, 0.05), "234": (0.425, 0.3, 0.05), "14": (0.5, 0.33, 0)}
    face = LandmarkReader().read_frame(json.dumps(frame | {"face_points": points})).face
    assert face["jawOpen"] == pytest.approx(0.5)
    del points["13"]
    with pytest.raises(StreamError, match="lacks the index '13'"):
        LandmarkReader().read_frame(json.dumps(frame | {"face_points": points}))


@pytest.mark.parametrize("letter", "DF")
def test_real_letter_has_a_closed_ring_and_a_hanging_idle_hand(data, letter):
    result = JointTrajectories(load(data / f"landmarks/ase-letter-{letter}.pose"))
    assert np.median(result.pinch_gaps[:, 1].min(axis=1)) < 0.05
    assert (result.wrists[:, 0, 0] > 0.3).all()
