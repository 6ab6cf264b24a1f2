"""The canonical humanoid: VRM 1.0's bones, plus fingertips."""

import numpy as np

SIDES = ("left", "right")
SIDE_SIGN = {"left": 1.0, "right": -1.0}
FINGERS = ("Thumb", "Index", "Middle", "Ring", "Little")
SPINE = ("hips", "spine", "chest", "upperChest", "neck", "head")


def list_arm_bones(side: str) -> list[str]:
    """Return the bone names of the arm on `side` ("left" or "right"), from the clavicle to the hand."""
    return [side + part for part in ("Shoulder", "UpperArm", "LowerArm", "Hand")]


def list_leg_bones(side: str) -> list[str]:
    """Return the bone names of the leg on `side`, from the thigh to the toes."""
    return [side + part for part in ("UpperLeg", "LowerLeg", "Foot", "Toes")]


def list_finger_bones(side: str, finger: str) -> list[str]:
    """Return the three bone names of `finger` on `side`, proximal first."""
    parts = ("Metacarpal", "Proximal") if finger == "Thumb" else ("Proximal", "Intermediate")
    return [side + finger + part for part in (*parts, "Distal")]


def list_finger_points(side: str, finger: str) -> list[str]:
    """Return the three bone names of `finger` on `side`, and the name of its tip."""
    return [*list_finger_bones(side, finger), f"{side}{finger}Tip"]


def list_hand_bones(side: str) -> list[str]:
    """Return the bone names of the hand on `side`: the wrist, then three for each finger."""
    return [side + "Hand", *(bone for finger in FINGERS for bone in list_finger_bones(side, finger))]


def list_hand_points(side: str) -> list[str]:
    """Return the point names of the hand on `side`: the wrist, then three joints and a tip per finger."""
    return [side + "Hand", *(point for finger in FINGERS for point in list_finger_points(side, finger))]


def _build_parent_table() -> dict[str, str | None]:
    chains: list[list[str]] = [list(SPINE)]
    for side in SIDES:
        chains.append(["upperChest", *list_arm_bones(side)])
        chains += [[side + "Hand", *list_finger_bones(side, finger)] for finger in FINGERS]
    chains += [["hips", *list_leg_bones(side)] for side in SIDES]
    chains += [["head", bone] for bone in ("leftEye", "rightEye", "jaw")]
    chains += [list_finger_points(side, finger)[2:] for side in SIDES for finger in FINGERS]
    return {"hips": None} | {chain[i + 1]: chain[i] for chain in chains for i in range(len(chain) - 1)}


# Parents come before children; the upper body comes first, and the tips last.
PARENT = _build_parent_table()
POINTS = tuple(PARENT)
BONES = tuple(point for point in POINTS if not point.endswith("Tip"))
UPPER_BODY = BONES[: BONES.index("leftUpperLeg")]
INDEX = {point: index for index, point in enumerate(POINTS)}
PARENT_INDEX = np.array([INDEX[parent] if parent else -1 for parent in PARENT.values()])
REQUIRED = ("hips", "head", *(bone for side in SIDES for bone in list_arm_bones(side)[1:]))

# VRM 0.x, Unity and VMC call the thumb's joints Proximal, Intermediate and Distal.
TO_VRM0 = {
    bone: bone.replace("ThumbProximal", "ThumbIntermediate").replace("ThumbMetacarpal", "ThumbProximal")
    for bone in BONES
}
FROM_VRM0 = {name: bone for bone, name in TO_VRM0.items()}


def get_indices(points: list[str]) -> list[int]:
    """Return the index in `POINTS` of each name in `points`."""
    return [INDEX[point] for point in points]


def list_ancestors(point: str) -> list[str]:
    """Return the ancestors of `point`, nearest first."""
    parent = PARENT[point]
    return [parent, *list_ancestors(parent)] if parent else []


def list_subtree_indices(root_bone: str) -> list[int]:
    """Return the indices of `root_bone` and of all bones that descend from it."""
    return [INDEX[bone] for bone in BONES if root_bone in (bone, *list_ancestors(bone))]


def get_t_pose_direction(side: str, finger: str = "") -> np.ndarray:
    """Return the unit direction [3] of an arm or `finger` in VRM's T-pose. The thumb points 45° forward."""
    direction = np.array([SIDE_SIGN[side], 0.0, float(finger == "Thumb")])
    return direction / np.linalg.norm(direction)
