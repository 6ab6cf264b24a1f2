"""The smallest rigs and clips that still cover every code path of the parsers."""

import re
from dataclasses import replace

import numpy as np

from engines.motion import humanoid
from engines.motion.clip import Clip, Marker
from engines.motion.rig import Rig, build_rig_from_points
from engines.motion.skin import Mesh
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from tests.support.rig_conventions import REST_POINTS
from tests.support.rigs import slice_clip

SIGNING_CLIP = generate_clip(build_rig(SIGNER), seed=3, sign_count=1)


def build_partial_rig(pattern: str = "") -> Rig:
    """Return a rig of the required bones, and the points whose names match `pattern`."""
    points = (point for point in REST_POINTS if point in humanoid.REQUIRED or re.fullmatch(pattern, point))
    return build_rig_from_points({point: REST_POINTS[point].round(2) for point in points})


def build_sample_clip(rig: Rig, frame_count: int = 2) -> Clip:
    """Return `frame_count` frames of signing on `rig`, with a face curve and a marker."""
    source_clip = slice_clip(SIGNING_CLIP, 50, 50 + frame_count)
    rotations = source_clip.rotations[:, [source_clip.rig.bones[bone] for bone in rig.bones]]
    return Clip(
        rig,
        60,
        rotations,
        source_clip.root,
        {"jawOpen": np.full(frame_count, 0.5)},
        [Marker(0, "gloss", "A")],
    )


def add_minimal_skin(rig: Rig) -> Rig:
    """Return `rig` with a mesh of three triangles: on the chest, the face and the left hand."""
    bones = np.repeat(["hips", "head", "leftHand"], 3)
    vertices = np.array([REST_POINTS[bone] for bone in bones]).round(2) + np.tile(np.eye(3) / 8, (3, 1))
    joints = np.array([[rig.bones[bone]] for bone in bones])
    mesh = Mesh(vertices, np.arange(9).reshape(3, 3), joints, np.ones((9, 1)))
    return Rig(rig.names, rig.parents, rig.offsets, rig.rest_rotations, rig.bones, rig.ends, mesh)


def remove_joint_names(clip: Clip) -> Clip:
    """Return `clip` with numbered joint names that identify no bone."""
    rig = clip.rig
    names = [f"j{joint}" for joint in range(len(rig))]
    return replace(clip, rig=Rig(names, rig.parents, rig.offsets, bones=rig.bones, ends=rig.ends))


MINIMAL_RIG = build_partial_rig()
EXTENDED_RIG = build_partial_rig("spine|neck|.*(Shoulder|Leg|Foot|Toes)|.*Thumb.*|.*Index.*|leftMiddle.*")
