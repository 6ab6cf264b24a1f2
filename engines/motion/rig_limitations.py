"""Describes the features of signing that a rig cannot show."""

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import FINGERS, SIDES
from engines.motion.rig import Rig
from engines.motion.surface import NAMED_SURFACE_POINTS, SurfaceAnchors

_TRAINED_HAND_TO_ARM_RANGE = (0.2, 0.7)


def list_rig_limitations(rig: Rig) -> list[str]:
    """Return one sentence for each limitation of `rig`."""
    bone_counts = {
        f"{side} {finger.lower()}": sum(
            bone in rig.bones for bone in humanoid.list_finger_bones(side, finger)
        )
        for side in SIDES
        for finger in FINGERS
    }
    missing_fingers, short_fingers = (
        [name for name, count in bone_counts.items() if count in sizes] for sizes in ((0,), (1, 2))
    )
    hand_ratio = rig.body.hand_length / rig.body.arm_length
    unreachable = _list_unreachable_places(rig)
    messages = {
        "It has no fingers, so it shows no handshapes.": len(missing_fingers) == len(bone_counts),
        f"Handshapes that need these fingers are lost: {', '.join(missing_fingers)}.": 0
        < len(missing_fingers)
        < len(bone_counts),
        f"Fingers with under three bones make C, O, E and S look alike: {', '.join(short_fingers)}.": bool(
            short_fingers
        ),
        "It has no blend shapes, so it shows no mouthing and no eyebrow grammar.": not rig.face_names,
        "It has no clavicles, so it cannot shrug.": not any(side + "Shoulder" in rig.bones for side in SIDES),
        "It has no skin, so head and torso contacts use an average body surface.": not rig.skin,
        f"Its arms are too short for these places: {', '.join(unreachable)}. The head leans toward the hand, "
        "and a sign there may still fall short.": bool(unreachable),
        f"Its hands are {hand_ratio:.2f} arm lengths, outside the network's training range.": not (
            _TRAINED_HAND_TO_ARM_RANGE[0] <= hand_ratio <= _TRAINED_HAND_TO_ARM_RANGE[1]
        ),
    }
    return [message for message, applies in messages.items() if applies]


def _list_unreachable_places(rig: Rig) -> list[str]:
    """Return the named surface points that are further from the nearer shoulder than its wrist can be."""
    points = rig.surface.points[[*NAMED_SURFACE_POINTS.values()]]
    points[:, 0] = abs(points[:, 0])
    distances = quat.length(points - SurfaceAnchors.from_body(rig.body).shoulder)[:, 0]
    return [
        name
        for name, distance in zip(NAMED_SURFACE_POINTS, distances, strict=True)
        if distance > rig.body.arm_length
    ]
