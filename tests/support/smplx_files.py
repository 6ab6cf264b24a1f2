"""SMPL-X parameters and a model file, generated from the project's own rigs."""

from io import BytesIO

import numpy as np
from scipy.spatial.transform import Rotation

from engines.formats.smplx.skeleton import BONE_JOINTS, build_average_body
from engines.visualization.mannequin import build_mannequin
from signcast import retarget

AVERAGE_RIG = build_average_body().skeleton.build_rig(BONE_JOINTS, np.zeros((0, 55, 4)))
MEAN_HANDS = build_average_body().mean_hands.ravel()


def compute_poses(clip, rig=AVERAGE_RIG):
    """Return `clip` on `rig` as AMASS's `poses` [T, 165], with Y up and flat hands at zero."""
    rotations = retarget(clip, rig, "copy").rotations
    return Rotation.from_quat(rotations.reshape(-1, 4)).as_rotvec().reshape(len(clip), -1)


def split_poses(poses):
    """Return `poses` [T, 165] under the `smplx` package's names, relative to the mean hand pose."""
    names = (
        "global_orient",
        "body_pose",
        "jaw_pose",
        "leye_pose",
        "reye_pose",
        "left_hand_pose",
        "right_hand_pose",
    )
    return dict(
        zip(names, np.hsplit(poses - np.pad(MEAN_HANDS, (75, 0)), [3, 66, 69, 72, 75, 120]), strict=True)
    )


def build_model_arrays():
    """Return a model's arrays: a mannequin whose first shape direction scales it by 10%."""
    mesh = build_mannequin(AVERAGE_RIG)
    vertices = np.vstack([mesh.vertices, AVERAGE_RIG.rest_positions])
    weights = np.zeros((len(mesh.vertices), 55))
    np.add.at(weights, (np.arange(len(weights))[:, None], mesh.joints), mesh.weights)
    directions = np.zeros((len(vertices), 3, 20))
    directions[..., 0] = vertices * 0.1
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(45, 45)))[0]
    return {
        "v_template": vertices,
        "shapedirs": directions,
        "J_regressor": np.eye(55, len(vertices), len(mesh.vertices)),
        "weights": np.vstack([weights, np.eye(55)]),
        "f": mesh.triangles.astype(np.uint32),
        "hands_meanl": MEAN_HANDS[:45] / 2,
        "hands_meanr": MEAN_HANDS[45:] / 2,
        "hands_componentsl": basis,
        "hands_componentsr": basis,
        "joint2num": np.array({"pelvis": 0}),  # The makers' files have pickled members too.
    }


def encode_arrays(save, *arrays, **named_arrays):
    """Return the bytes that `save`, such as `np.savez`, writes."""
    save(file := BytesIO(), *arrays, **named_arrays)
    return file.getvalue()
