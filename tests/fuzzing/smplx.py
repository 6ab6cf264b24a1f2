"""Fuzz cases for the SMPL-X reader."""

import json
import zipfile
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engines.formats.registry import read_clip
from tests.fuzzing.campaign import Case
from tests.fuzzing.files import create_file_feed
from tests.fuzzing.invariants import check_clip
from tests.support.smplx_files import AVERAGE_RIG, build_model_arrays, encode_arrays, split_poses


def _encode_archive(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(f"{name}.npy", data)
    return file.getvalue()


def _build_model_cases() -> list[Case]:
    """Return cases for a model and for smplx.json. A member is mutated before its checksum is computed."""
    arrays = build_model_arrays() | {
        "v_template": AVERAGE_RIG.rest_positions,
        "shapedirs": np.full((55, 3, 1), 0.01),
        "J_regressor": np.eye(55),
        "weights": np.eye(55),
        "f": np.arange(54).reshape(-1, 3),
    }
    members = {name: encode_arrays(np.save, array) for name, array in arrays.items()}
    hands = dict.fromkeys(("left_hand_pose", "right_hand_pose"), np.ones((1, 6)))
    motion = encode_arrays(np.savez, body_pose=np.zeros((1, 63)), betas=np.ones(1), fps=25, **hands)
    files = {
        "SMPLX_NEUTRAL.npz": _encode_archive(members),
        "smplx.json": b'{"fps":25,"flat_hand_mean":false}',
    }

    def feed_file(file_name: str, data: bytes) -> None:
        with TemporaryDirectory() as directory:
            for name, contents in (files | {file_name: data}).items():
                Path(directory, name).write_bytes(contents)
            check_clip(read_clip(motion, Path(directory, "sample.npz"), {}))

    def feed_member(name: str, data: bytes) -> None:
        feed_file("SMPLX_NEUTRAL.npz", _encode_archive(members | {name: data}))

    names = ("v_template", "shapedirs", "weights", "f", "hands_meanl", "hands_componentsl")
    return [
        Case("settings", files["smplx.json"], partial(feed_file, "smplx.json"), 0.2),
        *(Case(f"model: {name}", members[name], partial(feed_member, name), 0.1) for name in names),
    ]


def build_smplx_cases() -> list[Case]:
    """Return cases for .npy, .npz and JSON motion, and for the files beside it."""
    poses = np.full((2, 165), 0.25, np.float32)
    parts = {name: part.round(1).tolist() for name, part in split_poses(poses).items()}
    archive = encode_arrays(np.savez_compressed, poses=poses, gender="male", fps=30, trans=np.ones((2, 3)))
    npy_feed, npz_feed, json_feed = map(create_file_feed, (".npy", ".npz", ".json"))
    return [
        Case("header", encode_arrays(np.save, np.zeros((1, 3))), npy_feed, 40),
        Case("array", encode_arrays(np.save, np.pad(poses, ((0, 0), (0, 322 - 165)))), npy_feed),
        Case("archive", archive, npz_feed, 5),
        Case("frames", b'{"frames":[{"smplx_params":{"body_pose":[[0.5,1]],"fps":30}}]}', json_feed, 40),
        Case("parts", json.dumps(parts | {"betas": [[0.5]], "fps": 25}).encode(), json_feed),
        *_build_model_cases(),
    ]
