"""One generated body with the joint names and hierarchies of the common rigs."""

from dataclasses import dataclass

import numpy as np

from engines.motion import humanoid
from engines.procedural.bodies import SIGNER, build_rig

_BODY = build_rig(SIGNER)
REST_POINTS = _BODY.world_points(_BODY.rest_rotations, _BODY.standing_root)
_FINGER_NAMES = "Thumb Index Middle Ring Pinky"


@dataclass
class Convention:
    """Names are split at spaces, with ~ for a space inside one. {l}, {L}, {left} and {Left} are the side.

    A limb's name that starts with + is a twist joint in the chain, and one with ^ a twist joint beside it.
    """

    trunk: str
    """The hips, the spine, the neck and the head."""
    arm: str
    leg: str
    finger: str
    """With {f} for the finger, and {n} or {part} for the joint."""
    fingers: str = _FINGER_NAMES
    parts: str = "1 2 3"
    thumb_parts: str = ""
    palm: str = ""
    neck_count: int = 1
    tips: bool = False
    arms_on_neck: bool = False

    def build(self):
        """Return joint names, parent indices, world positions [J, 3], and joint indices by bone name."""
        names, parents, positions, bones = [], [], [], {}

        def add_joint(name, parent, position, bone=None):
            names.append(name.replace("~", " "))
            parents.append(parent)
            positions.append(position)
            bones.update({bone: len(names) - 1} if bone else {})
            return len(names) - 1

        hips, *spine, head = self.trunk.split()
        spine, neck_names = spine[: -self.neck_count], spine[-self.neck_count :]
        spine_joint = add_joint(hips, add_joint("Reference", -1, np.zeros(3)), REST_POINTS["hips"], "hips")
        spine_bones = dict(
            zip([0, len(spine) // 2, len(spine) - 1], ("spine", "chest", "upperChest"), strict=True)
        )
        for index, position in enumerate(
            np.linspace(REST_POINTS["spine"], REST_POINTS["upperChest"], len(spine))
        ):
            spine_joint = add_joint(
                spine[index],
                spine_joint,
                position,
                spine_bones.get(index) if len(spine) > 2 else ("spine", "chest")[index],
            )
        neck = spine_joint
        for index, position in enumerate(
            np.linspace(REST_POINTS["neck"], REST_POINTS["head"], len(neck_names), endpoint=False)
        ):
            neck = add_joint(neck_names[index], neck, position, None if index else "neck")
        add_joint(head, neck, REST_POINTS["head"], "head")
        for side in humanoid.SIDES:
            side_words = {"l": side[0], "L": side[0].upper(), "left": side, "Left": side.title()}
            limbs = (self.leg, humanoid.list_leg_bones(side), bones["hips"])
            for template, limb, joint in (
                limbs,
                (self.arm, humanoid.list_arm_bones(side), neck if self.arms_on_neck else spine_joint),
            ):
                for name in template.format(**side_words).split():
                    if name[0] in "+^":
                        twist = add_joint(name[1:], joint, (positions[joint] + REST_POINTS[limb[0]]) / 2)
                        joint = twist if name[0] == "+" else joint
                    else:
                        joint = add_joint(name, joint, REST_POINTS[limb[0]], limb.pop(0))
            for finger, word in zip(humanoid.FINGERS, self.fingers.split(), strict=True):
                *points, tip = humanoid.list_finger_points(side, finger)
                parent, is_thumb = joint, finger == "Thumb"
                if self.palm and not is_thumb:
                    position = 0.7 * REST_POINTS[side + "Hand"] + 0.3 * REST_POINTS[points[0]]
                    parent = add_joint(self.palm.format(f=word, **side_words), parent, position)
                for part, point in zip(
                    ((is_thumb and self.thumb_parts) or self.parts).split(), points, strict=True
                ):
                    parent = add_joint(
                        self.finger.format(f=word, n=part.strip("-"), **side_words),
                        parent,
                        REST_POINTS[point],
                        point,
                    )
                if self.tips:
                    add_joint(self.finger.format(f=word, n="4", **side_words), parent, REST_POINTS[tip])
        return names, parents, np.array(positions), bones


def _build_mixamo_convention(prefix="", trunk="Hips Spine Spine1 Spine2 Neck Head", **overrides):
    templates = (trunk, "@Shoulder @Arm @ForeArm @Hand", "@UpLeg @Leg @Foot @ToeBase", "@Hand{f}{n}")
    return Convention(
        *(" ".join(prefix + n for n in template.replace("@", "{Left}").split()) for template in templates),
        **overrides,
    )


_UNREAL = {
    "arm": "clavicle_{l} upperarm_{l} ^upperarm_twist_01_{l} lowerarm_{l} ^lowerarm_twist_01_{l} hand_{l}",
    "leg": "thigh_{l} ^thigh_twist_01_{l} calf_{l} foot_{l} ball_{l}",
    "finger": "{f}_0{n}_{l}",
    "fingers": _FINGER_NAMES.lower(),
}
CONVENTIONS = {
    "Mixamo": _build_mixamo_convention("mixamorig:", tips=True),
    "Ready Player Me": _build_mixamo_convention(tips=True),
    "Vicon": _build_mixamo_convention(
        "", "Hips Spine Spine1 Spine2 Spine3 Neck Neck1 Head", neck_count=2, palm="{Left}Hand{f}"
    ),
    "Perception Neuron": _build_mixamo_convention(
        "", "Hips Spine Spine1 Spine2 Spine3 Neck Head", palm="{Left}InHand{f}"
    ),
    "Unreal 4": Convention("pelvis spine_01 spine_02 spine_03 neck_01 head", **_UNREAL),
    "Unreal 5": Convention(
        "pelvis spine_01 spine_02 spine_03 spine_04 spine_05 neck_01 neck_02 head",
        **_UNREAL, palm="{f}_metacarpal_{l}", neck_count=2,
    ),
    "VRoid": Convention(
        "J_Bip_C_Hips J_Bip_C_Spine J_Bip_C_Chest J_Bip_C_Neck J_Bip_C_Head",
        "J_Bip_{L}_Shoulder J_Bip_{L}_UpperArm J_Bip_{L}_LowerArm J_Bip_{L}_Hand",
        "J_Bip_{L}_UpperLeg J_Bip_{L}_LowerLeg J_Bip_{L}_Foot J_Bip_{L}_ToeBase",
        "J_Bip_{L}_{f}{n}", "Thumb Index Middle Ring Little",
    ),
    "Rigify": Convention(
        "DEF-spine DEF-spine.001 DEF-spine.002 DEF-spine.003 DEF-spine.004 DEF-spine.005 DEF-spine.006",
        "DEF-shoulder.{L} DEF-upper_arm.{L} +DEF-upper_arm.{L}.001 DEF-forearm.{L} "
        "+DEF-forearm.{L}.001 DEF-hand.{L}",
        "DEF-thigh.{L} +DEF-thigh.{L}.001 DEF-shin.{L} +DEF-shin.{L}.001 DEF-foot.{L} DEF-toe.{L}",
        "DEF-{f}.0{n}.{L}", "thumb f_index f_middle f_ring f_pinky", palm="DEF-palm.{L}", neck_count=2,
    ),
    "MakeHuman": Convention(
        "root spine05 spine04 spine03 spine02 spine01 neck01 neck02 neck03 head",
        "clavicle.{L} +shoulder01.{L} upperarm01.{L} +upperarm02.{L} lowerarm01.{L} "
        "+lowerarm02.{L} wrist.{L}",
        "upperleg01.{L} +upperleg02.{L} lowerleg01.{L} +lowerleg02.{L} foot.{L} toe1-1.{L}",
        "finger{f}-{n}.{L}", "1 2 3 4 5", palm="metacarpal{f}.{L}", neck_count=3,
    ),
    "3ds Max Biped": Convention(
        "Bip01~Pelvis Bip01~Spine Bip01~Spine1 Bip01~Spine2 Bip01~Neck Bip01~Head",
        "Bip01~{L}~Clavicle Bip01~{L}~UpperArm Bip01~{L}~Forearm ^Bip01~{L}~ForeTwist Bip01~{L}~Hand",
        "Bip01~{L}~Thigh Bip01~{L}~Calf Bip01~{L}~Foot Bip01~{L}~Toe0",
        "Bip01~{L}~Finger{f}{n}", "0 1 2 3 4", "- 1 2", arms_on_neck=True,
    ),
    "Character Creator": Convention(
        "CC_Base_Hip CC_Base_Waist CC_Base_Spine01 CC_Base_Spine02 CC_Base_NeckTwist01 "
        "CC_Base_NeckTwist02 CC_Base_Head",
        "CC_Base_{L}_Clavicle CC_Base_{L}_Upperarm CC_Base_{L}_Forearm "
        "^CC_Base_{L}_ForearmTwist02 CC_Base_{L}_Hand",
        "CC_Base_{L}_Thigh CC_Base_{L}_Calf CC_Base_{L}_Foot CC_Base_{L}_ToeBase",
        "CC_Base_{L}_{f}{n}", "Thumb Index Mid Ring Pinky", neck_count=2,
    ),
    "Daz": Convention(
        "hip abdomenLower abdomenUpper chestLower chestUpper neckLower neckUpper head",
        "{l}Collar {l}ShldrBend +{l}ShldrTwist {l}ForearmBend +{l}ForearmTwist {l}Hand",
        "{l}ThighBend +{l}ThighTwist {l}Shin {l}Foot {l}Toe",
        "{l}{f}{n}", "Thumb Index Mid Ring Pinky", palm="{l}Carpal", neck_count=2,
    ),
    "SMPL-X": Convention(
        "pelvis spine1 spine2 spine3 neck head",
        "{left}_collar {left}_shoulder {left}_elbow {left}_wrist",
        "{left}_hip {left}_knee {left}_ankle {left}_foot",
        "{left}_{f}{n}", _FINGER_NAMES.lower(),
    ),
    "Xsens": Convention(
        "Hips Chest Chest2 Chest3 Chest4 Neck Head",
        "{Left}Collar {Left}Shoulder {Left}Elbow {Left}Wrist",
        "{Left}Hip {Left}Knee {Left}Ankle {Left}Toe",
        "{Left}{f}{n}", "First Second Third Fourth Fifth", "PP MP DP", "MC PP DP", "{Left}{f}MC",
    ),
    "Rokoko": Convention(
        "Hips Spine1 Spine2 Spine3 Spine4 Neck Head",
        "{Left}Shoulder {Left}Arm {Left}ForeArm {Left}Hand",
        "{Left}Thigh {Left}Shin {Left}Foot {Left}Toe",
        "{Left}Finger{f}{n}", "1 2 3 4 5", "Proximal Medial Distal", "Metacarpal Proximal Distal",
        "{Left}Finger{f}Metacarpal",
    ),
}  # fmt: skip
