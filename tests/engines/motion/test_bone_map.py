import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.mapping import load_bone_map, load_bone_map_without_names
from engines.formats.registry import READABLE_SUFFIXES
from engines.procedural.bodies import generate_random_rig
from signcast import Rig, RigError
from tests.support.rig_conventions import CONVENTIONS, REST_POINTS


def build_rig_from_positions(names, parents, positions, nameless=False, bone_map=None):
    offsets = positions - np.vstack([positions, np.zeros(3)])[parents]
    return Rig(
        [f"node{i}" for i in range(len(names))] if nameless else names, parents, offsets, bones=bone_map
    )


def extend_convention(convention, *extras):
    """Return `Convention.build()`'s result with `extras` added, each a name, a parent name and an offset."""
    names, parents, positions, bones = CONVENTIONS[convention].build()
    for name, parent, offset in extras:
        parents.append(names.index(parent))
        names.append(name)
        positions = np.vstack([positions, positions[parents[-1]] + offset])
    return names, parents, positions, bones


@pytest.mark.parametrize("nameless", [False, True], ids=["named", "nameless"])
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_map_bones_finds_every_bone(convention, nameless):
    names, parents, positions, bones = CONVENTIONS[convention].build()
    rotated_positions = Rotation.from_euler("yx", [130, 90], degrees=True).apply(positions) * 100
    actual = build_rig_from_positions(names, parents, rotated_positions, nameless).bones
    assert {bone: names[joint] for bone, joint in actual.items()} == {b: names[j] for b, j in bones.items()}


@pytest.mark.parametrize("nameless", [False, True], ids=["named", "nameless"])
def test_map_bones_ignores_corrective_and_ik_joints(nameless):
    extras = [("ik_hand_root", "Reference", (0, 0, 0))]
    for side, sign in (("l", 1), ("r", -1)):
        extras += [(f"ik_hand_{side}", "ik_hand_root", REST_POINTS["leftHand"] * [sign, 1, 1])]
        extras += [
            (f"wrist_{part}_{side}", f"hand_{side}", (0, y, 0))
            for part, y in (("inner", -0.02), ("outer", 0.02))
        ]
        extras += [(f"upperarm_correctiveRoot_{side}", f"upperarm_{side}", (0, 0, 0))]
        for joint in (f"{finger}_0{n}" for finger in ("thumb", "index", "pinky") for n in "123"):
            extras += [(f"{joint}_half_{side}", f"{joint}_{side}", (0, 0, 0))]
            extras += [(f"{joint}_bulge_{side}", f"{joint}_half_{side}", (0, 0.008, 0))]
    *tree, bones = extend_convention("Unreal 5", *extras)
    assert build_rig_from_positions(*tree, nameless).bones == bones


def test_geometric_mapping_ignores_hair_and_skirt_chains():
    extras = []
    for root, start in (("J_Bip_C_Head", (0.08, 0.1, -0.05)), ("J_Bip_C_Hips", (0.15, 0, 0))):
        for sign in (1, -1):
            chain = [root, *(f"{root} strand {sign} {index}" for index in range(5))]
            offsets = [np.multiply(start, [sign, 1, 1]), *[(0, -0.13, 0)] * 4]
            extras += zip(chain[1:], chain, offsets, strict=False)
    *tree, bones = extend_convention("VRoid", *extras)
    assert build_rig_from_positions(*tree, nameless=True).bones == bones


@pytest.mark.parametrize("seed", range(30))
def test_geometric_mapping_handles_random_proportions(seed):
    rig = generate_random_rig(np.random.default_rng(seed), stylised=seed % 3 == 0)
    assert (
        build_rig_from_positions(rig.names, [*rig.parents], rig.rest_positions, nameless=True).bones
        == rig.bones
    )


def test_ambiguous_hand_raises_with_both_candidates():
    *tree, _ = extend_convention(
        "Unreal 4", ("wrist_l", "lowerarm_l", (0.2, 0, 0)), ("watch", "wrist_l", (0, 0.1, 0))
    )
    with pytest.raises(RigError, match=r"leftHand could be any of .*hand_l.*wrist_l"):
        build_rig_from_positions(*tree)


def test_geometric_mapping_raises_without_forward_direction():
    rig = generate_random_rig(np.random.default_rng(1))
    retained_joints = [j for j, name in enumerate(rig.names) if not name.endswith(("al", "ate", "Toes"))]
    parents = [retained_joints.index(rig.parents[j]) if j else -1 for j in retained_joints]
    with pytest.raises(RigError, match=r"which of \['node\d+', 'node\d+'\] is the left arm"):
        build_rig_from_positions(
            retained_joints, parents, rig.rest_positions[retained_joints] * [1, 1, 0], nameless=True
        )


def test_non_humanoid_raises_with_missing_bones():
    with pytest.raises(
        RigError, match=r"not a humanoid: the names give no head, leftUpperArm.*no pair of limbs"
    ):
        build_rig_from_positions(["hips", "tail"], [-1, 0], np.eye(3)[:2])


def test_bone_map_inconsistent_with_hierarchy_raises():
    *tree, bones = CONVENTIONS["Mixamo"].build()
    swapped_hands = bones | {"leftHand": bones["rightHand"], "rightHand": bones["leftHand"]}
    with pytest.raises(RigError, match=r"leftHand .* is not below leftLowerArm"):
        build_rig_from_positions(*tree, bone_map=swapped_hands)


def test_fingers_missing_from_bone_map_are_inferred():
    *tree, bones = CONVENTIONS["VRoid"].build()
    bone_map = {bone: joint for bone, joint in bones.items() if not bone.endswith(("al", "ate"))}
    assert build_rig_from_positions(*tree, nameless=True, bone_map=bone_map).bones == bones


def test_real_rigs_map_the_same_without_their_names(data):
    matching_count = bone_count = 0
    for path in (
        p for p in data.glob("[rs]i*/*/*") if p.suffix in READABLE_SUFFIXES and p.parent.name != "ngt"
    ):
        expected = load_bone_map(path)
        matching_count, bone_count = (
            matching_count + len(expected & load_bone_map_without_names(path)),
            bone_count + len(expected),
        )
    assert matching_count >= 0.99 * bone_count > 1000


def test_geometric_mapping_ignores_duplicate_control_rig():
    names, parents, positions, bones = CONVENTIONS["Unreal 5"].build()
    joint_count = len(names)
    parents += [parent + joint_count if parent >= 0 else 0 for parent in parents]
    assert (
        build_rig_from_positions(names * 2, parents, np.vstack([positions, positions]), nameless=True).bones
        == bones
    )
