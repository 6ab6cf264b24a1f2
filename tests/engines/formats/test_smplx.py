import json
import pickle
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.formats.clip_search import find_clips
from engines.formats.smplx.skeleton import JOINT_BONES, PARENTS
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.utterance import GlossSpec
from signcast import Clip, Director, Receiver, SigncastError, load, retarget, save
from signcast.cli import main
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import run_test_server
from tests.support.smplx_files import (
    AVERAGE_RIG,
    MEAN_HANDS,
    build_model_arrays,
    compute_poses,
    encode_arrays,
    split_poses,
)


@pytest.fixture(scope="module")
def clip(signing):
    return slice_clip(signing, 280, 340)


@pytest.fixture(scope="module")
def poses(clip):
    return compute_poses(clip)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "SMPLX_FEMALE.npz"
    np.savez(path, **build_model_arrays())
    return path


@pytest.fixture
def tmp_path(tmp_path):
    """A directory that supplies the frame rate, which most generated files omit."""
    (tmp_path / "smplx.json").write_text('{"fps": 30}')
    return tmp_path


def rotate_root(poses, degrees):
    root = Rotation.from_euler("x", degrees, degrees=True) * Rotation.from_rotvec(poses[:, :3])
    return np.hstack([root.as_rotvec(), poses[:, 3:]])


def pack_hands_then_jaw(poses, width):
    parts = split_poses(poses)
    names = "global_orient", "body_pose", "left_hand_pose", "right_hand_pose", "jaw_pose"
    return np.pad(np.hstack([parts[name] for name in names]), ((0, 0), (0, width - 159)))


def convert_to_matrices(vectors):
    return Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix().reshape(len(vectors), -1, 3, 3)


def encode_json(value):
    return json.dumps(value, default=np.ndarray.tolist).encode()


def encode_amass(poses):
    poses = rotate_root(poses, 90)
    parts = {"root_orient": poses[:, :3], "pose_body": poses[:, 3:66], "pose_hand": poses[:, 75:]}
    return encode_arrays(np.savez, poses=poses, **parts, gender="neutral", labels=np.array([{}]))


def encode_estimator_frames(poses):
    parts = split_poses(rotate_root(poses, 180))
    names = {"root_pose": "global_orient", "body_pose": "body_pose"}
    names |= {"lhand_pose": "left_hand_pose", "rhand_pose": "right_hand_pose"}
    return encode_json(
        [
            {f"smplx_{name}": parts[part][index].reshape(-1, 3) for name, part in names.items()}
            | {"cam_trans": [0, 0, 30 + index]}
            for index in range(len(poses))
        ]
    )


LAYOUTS = {
    "amass.npz": encode_amass,
    "packed.npz": lambda poses: encode_arrays(np.savez_compressed, poses=poses.astype(">f4")),
    "smplh.npz": lambda poses: encode_arrays(np.savez, poses=np.delete(poses, np.s_[66:75], 1)),
    "parts.npz": lambda poses: encode_arrays(np.savez, **split_poses(poses)),
    "batch.npz": lambda poses: encode_arrays(np.savez, **{k: v[None] for k, v in split_poses(poses).items()}),
    "matrices.npz": lambda poses: encode_arrays(
        np.savez, **{name: convert_to_matrices(part) for name, part in split_poses(poses).items()}
    ),
    "fortran.npy": lambda poses: encode_arrays(np.save, np.asfortranarray(poses)),
    "joints.npy": lambda poses: encode_arrays(np.save, poses.reshape(-1, 55, 3)),
    "matrices.npy": lambda poses: encode_arrays(np.save, convert_to_matrices(poses)),
    "signavatars.npy": lambda poses: encode_arrays(
        np.save, pack_hands_then_jaw(rotate_root(poses, 180), 182)
    ),
    "motionx.npy": lambda poses: encode_arrays(np.save, pack_hands_then_jaw(poses, 322)),
    "parts.json": lambda poses: b"\xef\xbb\xbf" + encode_json(split_poses(poses)),
    "frames.json": encode_estimator_frames,
    "annotations.json": lambda poses: encode_json(
        {"annotations": [{"smplx_params": {"poses": row}} for row in poses]}
    ),
}


def test_joint_order_is_smplx():
    names = [*JOINT_BONES]
    assert PARENTS[:25] == [
        -1,
        0,
        0,
        0,
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        9,
        9,
        9,
        12,
        13,
        14,
        16,
        17,
        18,
        19,
        15,
        15,
        15,
    ]
    assert (len(names), names[22]) == (55, "jaw")
    assert names[25:41:3] == [
        *(f"left_{f}1" for f in ("index", "middle", "pinky", "ring", "thumb")),
        "right_index1",
    ]


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_gives_the_original_motion(tmp_path, clip, poses, name):
    (tmp_path / name).write_bytes(LAYOUTS[name](poses))
    assert find_clips(tmp_path) == [tmp_path / name]
    result = load(tmp_path / name)
    assert compute_max_angle_degrees(result.rotations, retarget(clip, AVERAGE_RIG, "copy").rotations) < 0.01
    np.testing.assert_allclose(result.root, np.tile(result.rig.standing_root, (len(clip), 1)), atol=0.03)


@pytest.mark.parametrize("frame_count", [1, 3, 21])
def test_frame_count_is_not_confused_with_other_axes(tmp_path, poses, frame_count):
    parts = split_poses(poses[:frame_count])
    np.savez(
        tmp_path / "a.npz", **{name: np.squeeze(part) for name, part in parts.items()}, flat_hand_mean=False
    )
    expected = Rotation.from_rotvec(poses[:frame_count].reshape(-1, 3)).as_quat().reshape(-1, 55, 4)
    assert compute_max_angle_degrees(load(tmp_path / "a.npz").rotations, expected) < 0.01


def test_translation_is_z_up_and_recentred(tmp_path, poses):
    translation = np.linspace([5, 2, 1.3], [5.6, 1.8, 1.3], len(poses))
    np.savez(tmp_path / "a.npz", poses=rotate_root(poses, 90), trans=translation, mocap_frame_rate=120.0)
    result = load(tmp_path / "a.npz")
    assert result.fps == 120
    np.testing.assert_allclose(result.root[-1] - result.rig.standing_root, [0.3, 0, 0.1], atol=0.03)


@pytest.mark.parametrize("has_mean", [True, False])
def test_hand_convention_is_inferred_against_the_layout(tmp_path, has_mean):
    """The left hand is a fist, and the right is flat. With the mean pose, half of the left is flat too."""
    poses = np.zeros((1, 165))
    poses[0, 77:111:3] = -np.radians([80, 100, 60] * 4)
    if has_mean:
        poses[0, 75:93] = 0
        np.savez(tmp_path / "a.npz", poses=poses - np.pad(MEAN_HANDS, (75, 0)))
    else:
        np.savez(tmp_path / "a.npz", **split_poses(poses + np.pad(MEAN_HANDS, (75, 0))))
    expected = Rotation.from_rotvec(poses.reshape(-1, 3)).as_quat()
    assert compute_max_angle_degrees(load(tmp_path / "a.npz").rotations[0], expected) < 0.01


def test_directory_settings_supply_what_a_file_omits(tmp_path):
    np.savez(tmp_path / "a.npz", body_pose=np.zeros((2, 63)), left_hand_pose=np.zeros((2, 45)))
    assumed = load(tmp_path / "a.npz")
    assert assumed.fps == 30
    assert compute_max_angle_degrees(assumed.rotations, [0, 0, 0, 1]) > 30
    (tmp_path / "smplx.json").write_text('{"fps": 25, "flat_hand_mean": true}')
    result = load(tmp_path / "a.npz")
    assert (result.fps, compute_max_angle_degrees(result.rotations, [0, 0, 0, 1])) == (25, 0)


def test_frame_rate_is_required_unless_the_layout_fixes_it(tmp_path, poses):
    (tmp_path / "smplx.json").unlink()
    np.save(tmp_path / "motionx.npy", pack_hands_then_jaw(poses, 322))
    np.save(tmp_path / "signavatars.npy", pack_hands_then_jaw(poses, 182))
    assert load(tmp_path / "motionx.npy").fps == 30
    with pytest.raises(SigncastError, match=r"signavatars\.npy: .*no frame rate.*smplx\.json"):
        load(tmp_path / "signavatars.npy")


def test_lexicon_rereads_a_clip_when_its_frame_rate_changes(tmp_path, poses):
    np.save(tmp_path / "A.npy", poses)
    lexicon, items = Lexicon(tmp_path), [GlossSpec("A")]
    assert lexicon.load_sign(*lexicon.resolve_items(items)).clip.fps == 30
    (tmp_path / "smplx.json").write_text('{"fps": 120}')
    assert lexicon.load_sign(*lexicon.resolve_items(items)).clip.fps == 120


@pytest.mark.parametrize("empty_frame", [{}, {"frame": 1}, {"smplx_params": None}, {"annotations": []}])
def test_json_frame_without_a_pose_is_rejected(tmp_path, poses, empty_frame):
    (tmp_path / "a.json").write_bytes(encode_json([{"poses": poses[0]}, empty_frame, {"poses": poses[2]}]))
    with pytest.raises(SigncastError, match="'poses' is in only 2 of the 3 frames"):
        load(tmp_path / "a.json")


def test_jaw_opens_the_jaw_bone_of_an_avatar(tmp_path, poses):
    poses = poses.copy()
    poses[:, 66] = np.radians(11)
    np.save(tmp_path / "a.npy", poses)
    clip = load(tmp_path / "a.npy")
    assert {name: weights[0] for name, weights in clip.face.items()} == pytest.approx({"jawOpen": 0.5})
    jaw = retarget(clip, AVERAGE_RIG).rotations[0, AVERAGE_RIG.bones["jaw"]]
    np.testing.assert_allclose(Rotation.from_quat(jaw).as_rotvec(degrees=True), [11, 0, 0], atol=0.01)


def test_model_gives_lengths_skin_and_pca_hands(tmp_path, poses, model_path):
    arrays, coefficients = build_model_arrays(), np.full((len(poses), 12), 0.1)
    parts = split_poses(poses) | {"left_hand_pose": coefficients}
    np.savez(tmp_path / "a.npz", **parts, betas=np.eye(16)[0], gender="female", flat_hand_mean=False)
    with pytest.raises(SigncastError, match=r"12 PCA coefficients.*--smplx-model.*SMPLX_FEMALE"):
        load(tmp_path / "a.npz")
    result = load(tmp_path / "a.npz", smplx_model=model_path.parent)
    np.testing.assert_allclose(result.rig.offsets, AVERAGE_RIG.offsets * 1.1, atol=1e-6)
    left_hand = coefficients[0] @ arrays["hands_componentsl"][:12] + arrays["hands_meanl"]
    expected = Rotation.from_rotvec(left_hand.reshape(-1, 3)).as_quat()
    assert compute_max_angle_degrees(result.rotations[0, 25:40], expected) < 0.01
    (tmp_path / model_path.name).write_bytes(model_path.read_bytes())
    assert load(tmp_path / "a.npz").rig.skin is not None


def test_directory_search_skips_other_json_and_arrays(tmp_path, poses, model_path):
    np.save(tmp_path / "HELLO.npy", poses)
    np.save(tmp_path / "mean.npy", np.zeros((4, 133)))
    (tmp_path / model_path.name).write_bytes(model_path.read_bytes())
    for name, text in {
        "smplx.json": '{"fps": 25}',
        "empty.json": "",
        "a.bvh.map.json": '{"bones": {}}',
    }.items():
        (tmp_path / name).write_text(text)
    assert find_clips(tmp_path) == [tmp_path / "HELLO.npy"]


def test_retarget_command_converts_a_directory(tmp_path, clip, poses, model_path, avatar):
    (tmp_path / "in").mkdir()
    np.savez(tmp_path / "in/a.npz", poses=poses, mocap_frame_rate=60)
    save(Clip.empty(avatar), tmp_path / "avatar.glb")
    options = ["--avatar", tmp_path / "avatar.glb", "--smplx-model", model_path, "-o", tmp_path / "out"]
    assert main(["retarget", *map(str, [tmp_path / "in", *options])]) == 0
    actual, expected = (
        JointTrajectories(load(*(tmp_path / "out").iterdir())),
        JointTrajectories(retarget(clip, avatar)),
    )
    assert np.abs(actual.finger_directions - expected.finger_directions).mean() < 0.03


def test_server_plays_a_lexicon_sign_and_a_sent_file(tmp_path, poses, avatar):
    np.savez(tmp_path / "HELLO.npz", poses=poses[:20], mocap_frame_rate=60)
    with run_test_server({"avatar": avatar}, lexicon=Lexicon(tmp_path)) as server:
        with Receiver(url := server.get_url("lexicon")) as receiver, Director(url) as director:
            director.play(["HELLO"])
            assert receiver.receive(10).state == "live"
        with Receiver(url := server.get_url("send")) as receiver:
            assert main(["send", str(tmp_path / "HELLO.npz"), "--url", url]) == 0
            assert receiver.receive(10).state == "live"


class _MarkerWriter:
    """Creates the file at `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["a.pkl", "a.npy", "a.npz", "renamed.npz"])
def test_pickle_is_never_loaded(tmp_path, name):
    value = np.array(_MarkerWriter(tmp_path / "marker"))
    encodings = {"a.npy": encode_arrays(np.save, value), "a.npz": encode_arrays(np.savez, poses=value)}
    (tmp_path / name).write_bytes(encodings.get(name, pickle.dumps(value)))
    with pytest.raises(SigncastError, match="pickles are never read"):
        load(tmp_path / name)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("name", ["a.pkl", "a.npy"])
def test_suggested_command_converts_a_pickle(tmp_path, poses, name):
    parts = split_poses(poses)
    (tmp_path / name).write_bytes(pickle.dumps(parts) if name == "a.pkl" else encode_arrays(np.save, parts))
    with pytest.raises(SigncastError) as error:
        load(tmp_path / name)
    arguments = shlex.split(str(error.value).partition("convert it: python ")[2].replace("'IN'", repr(name)))
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    assert len(load(tmp_path / "OUT.npz")) == len(poses)


def test_oversized_archives_are_rejected(tmp_path):
    np.savez_compressed(tmp_path / "bomb.npz", poses=np.zeros((20_000, 165)))
    with pytest.raises(SigncastError, match="the limit is 100 times its size"):
        load(tmp_path / "bomb.npz")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("poses.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 165)}
        )
    with pytest.raises(SigncastError, match="unpack to over 1,024 MiB"):
        load(tmp_path / "huge.npz")
    with zipfile.ZipFile(tmp_path / "lzma.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("poses.npy", encode_arrays(np.save, np.zeros((1, 165))))
    with pytest.raises(SigncastError, match="compression method 14"):
        load(tmp_path / "lzma.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"joints": np.zeros((5, 22, 3))}, r"expected an array named poses.*only \['joints'\]"),
        ({"poses": np.zeros((5, 263))}, r"the shape \(5, 263\); expected"),
        ({"poses": np.zeros((2, 5, 165))}, "one person's frames"),
        ({"poses": np.zeros((0, 165))}, "no frames"),
        ({"poses": np.full((5, 165), np.nan)}, "'poses' has a value that is NaN"),
        ({"poses": np.zeros((5, 55, 3, 3))}, "a determinant is not 1"),
        ({"poses": np.zeros((5, 165)), "fps": 0}, "frame rate must be from 1 to 1,000, not 0"),
        ({"body_pose": np.zeros((5, 63)), "jaw_pose": np.zeros((4, 3))}, "expected 5 frames of 3 values"),
    ],
)
def test_invalid_parameters_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(SigncastError, match=message):
        load(tmp_path / "a.npz")
