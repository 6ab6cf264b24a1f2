"""Maps a skeleton's joints to humanoid bones: from a given map, then from names, then from geometry."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from engines.common.errors import RigError
from engines.motion import humanoid
from engines.motion.finger_map import FingerChains, find_fingers
from engines.motion.limb_map import map_bones_by_geometry
from engines.motion.name_map import map_bones_by_name
from engines.motion.skeleton_layout import SkeletonLayout

BoneIndexMap = Mapping[str, int | None]
"""Joint indices by VRM 1.0 bone name, from a file, a client or a user. None means that the rig lacks the
bone."""
_UPPER_TO_LOWER_LIMB_RATIO = 1.1


class _BoneMapper:
    """Adds entries to `bones`, and never replaces those of `known_bones`."""

    def __init__(self, layout: SkeletonLayout, known_bones: Mapping[str, int]) -> None:
        self.layout, self.tree, self.bones = layout, layout.tree, dict(known_bones)
        self._known_bones = known_bones

    def map_body(self) -> None:
        """Map the hips, the head, the face bones and the limbs: by name, checked against the geometry."""
        self.bones = map_bones_by_name(self.layout, self._known_bones)
        if missing_bones := [bone for bone in humanoid.REQUIRED if bone not in self.bones]:
            self._map_by_geometry(missing_bones)
        for limb in (humanoid.list_arm_bones("")[1:], humanoid.list_leg_bones("")[:3]):
            self._correct_limb_roots(limb)
        self._correct_hips()

    def _map_by_geometry(self, missing_bones: list[str]) -> None:
        """Map the remaining bones. Raise RigError if names and geometry give hands on different chains."""
        layout = self.layout
        try:
            inferred = map_bones_by_geometry(layout)
        except RigError as error:
            missing = ", ".join(missing_bones)
            raise RigError(f"not a humanoid: the names give no {missing}, and {error}") from None
        if "hips" in self.bones and not layout.is_ancestor(self.bones["hips"], inferred["leftUpperArm"]):
            # The joint named as the hips is a helper, or the parent of the legs only.
            self.bones = map_bones_by_name(layout, {"hips": inferred["hips"], **self._known_bones})
        for bone in ("leftHand", "rightHand"):
            hands = [self.bones.get(bone, inferred[bone]), inferred[bone]]
            if not layout.is_ancestor(*sorted(hands)):
                raise RigError(f"{bone} could be any of {layout.format_names(hands)}")
        self._add_bones({bone: joint for bone, joint in inferred.items() if not layout.is_end(joint)})

    def _correct_limb_roots(self, parts: list[str]) -> None:
        """Replace a clavicle or a pelvic joint that was mapped as the first of the three limb `parts`.

        Such joints are much closer together than the true pair, which also gives plausible bone lengths.
        """
        layout, limbs = self.layout, [[side + part for part in parts] for side in humanoid.SIDES]
        if any(limb[0] in self._known_bones or not self.bones.keys() >= {*limb} for limb in limbs):
            return
        roots = [self.bones[limb[0]] for limb in limbs]
        middle, end = (self.bones[bone] for bone in limbs[0][1:])
        lower_length = layout.measure_distance(middle, end)
        paths = [
            self.tree.list_path_from_root(self.bones[limb[1]])[layout.depths[root] + 1 : -1]
            for limb, root in zip(limbs, roots, strict=True)
        ]
        for candidates in zip(*paths, strict=False):
            current_length, length = (layout.measure_distance(j, middle) for j in (roots[0], candidates[0]))
            # Compares both lengths with the expected one, on a logarithmic scale.
            is_better_ratio = current_length * length > (_UPPER_TO_LOWER_LIMB_RATIO * lower_length) ** 2
            max_width_ratio = 0.6 if is_better_ratio else 0.4 * (length > 0.8 * lower_length)
            is_wider = layout.measure_distance(*roots) < max_width_ratio * layout.measure_distance(
                *candidates
            )
            if is_wider and not layout.parsed_names[candidates[0]].is_helper:
                roots = [*candidates]
        self.bones.update(zip((limb[0] for limb in limbs), roots, strict=True))

    def _correct_hips(self) -> None:
        """If the legs are siblings of the hips joint, use the common parent unless it is far from them."""
        layout, hips, thigh = self.layout, self.bones.get("hips"), self.bones.get("leftUpperLeg")
        if hips is None or thigh is None or "hips" in self._known_bones or layout.is_ancestor(hips, thigh):
            return
        parent, shoulder = layout.parents[hips], self.bones.get("leftUpperArm", hips)
        if parent >= 0 and layout.measure_distance(parent, hips) < 0.3 * layout.measure_distance(
            hips, shoulder
        ):
            self.bones["hips"] = parent

    def map_trunk(self) -> None:
        """Map the spine, neck and clavicles from the paths that join the hips to the arms and the head."""
        left_arm, right_arm, head = (self.bones[bone] for bone in ("leftUpperArm", "rightUpperArm", "head"))
        left_path, right_path, head_path = map(self.tree.list_path_from_root, (left_arm, right_arm, head))
        trunk = [joint for joint in left_path if joint in right_path and joint in head_path[:-1]]
        spine = trunk[trunk.index(self.bones["hips"]) + 1 :]
        neck = [joint for joint in head_path[:-1] if joint not in trunk]
        shoulder_width = self.layout.measure_distance(left_arm, right_arm)
        if (
            not neck
            and len(spine) > 1
            and self.layout.measure_distance(spine[-1], head) < 0.35 * shoulder_width
        ):
            neck = [spine.pop()]  # A 3ds Max Biped's clavicles are children of its neck.
        if len(spine) > 3:
            spine = [spine[0], spine[len(spine) // 2], spine[-1]]
        chains = {
            "neck": neck,
            "leftShoulder": left_path[len(trunk) : -1],
            "rightShoulder": right_path[len(trunk) : -1],
        }
        bones = dict(zip(("spine", "chest", "upperChest"), spine, strict=False))
        self._add_bones(bones | {bone: chain[0] for bone, chain in chains.items() if chain})

    def map_fingers(self, side: str, absent_bones: set[str]) -> None:
        """Map each finger of `side` that has no bone in `bones` or in `absent_bones`."""
        fingers = {finger: humanoid.list_finger_bones(side, finger) for finger in humanoid.FINGERS}
        unmapped = {f: bones for f, bones in fingers.items() if not {*bones} & {*self.bones, *absent_bones}}
        if not unmapped:
            return
        chains: FingerChains = {}
        # If the map gives some of the fingers, ambiguity among the others is not an error.
        with suppress(*(RigError,) * (len(unmapped) < len(fingers))):
            chains = find_fingers(self.layout, self.bones[side + "Hand"])
        for finger, bones in unmapped.items():
            if {*self.bones.values()}.isdisjoint(chains.get(finger, [])):
                self.bones.update(zip(bones, chains.get(finger, []), strict=False))

    def _add_bones(self, bones: Mapping[str, int]) -> None:
        mapped_joints = set(self.bones.values())
        self.bones = {bone: joint for bone, joint in bones.items() if joint not in mapped_joints} | self.bones


def map_bones(layout: SkeletonLayout, bone_map: BoneIndexMap) -> dict[str, int]:
    """Return the joint index of each VRM 1.0 bone that `layout` has, or raise RigError.

    Entries of `bone_map` take precedence. If it has the spine and all required bones, only fingers are added.
    """
    validate_bone_names(bone_map)
    known_bones = {bone: joint for bone, joint in bone_map.items() if joint is not None}
    if invalid := {bone: joint for bone, joint in known_bones.items() if not 0 <= joint < len(layout.names)}:
        raise RigError(
            f"the bone map points {', '.join(invalid)} at joints that do not exist: "
            f"got {[*invalid.values()]}, expected indices from 0 to {len(layout.names) - 1}"
        )
    absent_bones = bone_map.keys() - known_bones.keys()
    if required := [bone for bone in humanoid.REQUIRED if bone in absent_bones]:
        raise RigError(f"the bone map has null for {', '.join(required)}: a rig cannot do without them")
    mapper = _BoneMapper(layout, known_bones)
    if not all(bone in bone_map for bone in (*humanoid.REQUIRED, "spine")):
        mapper.map_body()
        _validate_hierarchy(mapper.bones, layout)
        mapper.map_trunk()
    for side in humanoid.SIDES:
        mapper.map_fingers(side, absent_bones)
    bones = {b: mapper.bones[b] for b in humanoid.BONES if b in mapper.bones and b not in absent_bones}
    _validate_hierarchy(bones, layout)
    return bones


def validate_bone_names(bones: Iterable[str]) -> None:
    """Raise RigError unless all `bones` are VRM 1.0 bone names."""
    if unknown := sorted(set(bones) - set(humanoid.BONES)):
        raise RigError(f"{unknown} are not VRM 1.0 bone names")


def _validate_hierarchy(bones: Mapping[str, int], layout: SkeletonLayout) -> None:
    if missing_bones := [bone for bone in humanoid.REQUIRED if bone not in bones]:
        raise RigError(f"not a humanoid: found no {', '.join(missing_bones)}")
    bone_by_joint: dict[int, str] = {}
    names = layout.names
    for bone, joint in bones.items():
        if bone_by_joint.setdefault(joint, bone) != bone:
            raise RigError(f"joint {names[joint]!r} cannot be both {bone_by_joint[joint]} and {bone}")
        parent = next((ancestor for ancestor in humanoid.list_ancestors(bone) if ancestor in bones), None)
        if parent is None:
            continue
        # The legs may be siblings of the hips.
        is_leg = parent == "hips" and bone.endswith("UpperLeg")
        if not layout.is_ancestor(layout.parents[bones[parent]] if is_leg else bones[parent], joint):
            raise RigError(f"{bone} ({names[joint]!r}) is not below {parent} ({names[bones[parent]]!r})")
