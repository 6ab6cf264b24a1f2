"""The JSON messages of the WebSocket protocol; docs/websocket.md describes them."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from engines.common.errors import RigError
from engines.common.types import Method
from engines.face.mesh import BlendShape, FaceMesh
from engines.face.semantics import FaceTable
from engines.motion.rig import MAX_JOINTS, Rig
from engines.motion.skin import Mesh
from engines.synthesis.utterance import GlossList, SpanList
from realtime.protocols.skin_fit import FitMessage, apply_fit_message, to_fit_message
from realtime.protocols.types import MAX_FACE_NAMES, MAX_WINDOW_FRAMES, Mode, State, StreamError

VERSION = 1
MAX_SKIN_VERTICES = 100_000
MAX_FACE_VERTICES = 20_000
MAX_INFLUENCES = 8
MAX_NAME_LENGTH = 256
MAX_CAPTION_LENGTH = 1000
_MAX_SENT_VERTICES = 30_000  # Well within the message size limit.

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
FaceNameList = Annotated[tuple[Name, ...], Meta(max_length=MAX_FACE_NAMES)]
FaceTableMessage = Annotated[dict[Name, dict[Name, float] | Name], Meta(max_length=MAX_FACE_NAMES)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]
Strength = Annotated[float, Meta(ge=0, le=1)]
Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


class Joint(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One joint of a skeleton: `offset`, `rotation` and `tip` describe its rest pose."""

    name: Name
    parent: int
    offset: Vector
    rotation: Quaternion = (0.0, 0.0, 0.0, 1.0)
    bone: Name | None = None
    tip: Vector | None = None


Skeleton = Annotated[list[Joint], Meta(max_length=MAX_JOINTS)]


class SkinMessage(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A mesh in the rest pose, with `joints` and `weights` for each vertex."""

    vertices: Annotated[list[Vector], Meta(max_length=MAX_SKIN_VERTICES)]
    triangles: Annotated[list[tuple[Index, Index, Index]], Meta(max_length=3 * MAX_SKIN_VERTICES)]
    joints: list[Annotated[list[Index], Meta(min_length=1, max_length=MAX_INFLUENCES)]]
    weights: list[list[float]]
    height: float | None = None
    fit: FitMessage | None = None


class BlendShapeMessage(Struct, forbid_unknown_fields=True):
    """The `indices` of the vertices that a blend shape moves, and their `deltas` at a weight of 1."""

    indices: Annotated[list[Index], Meta(max_length=MAX_FACE_VERTICES)]
    deltas: Annotated[list[Vector], Meta(max_length=MAX_FACE_VERTICES)]


class FaceMeshMessage(Struct, forbid_unknown_fields=True):
    """Samples of a face in the rest pose, in the skin's space, for matching `shapes` by geometry."""

    vertices: Annotated[list[Vector], Meta(max_length=MAX_FACE_VERTICES)]
    shapes: Annotated[dict[Name, BlendShapeMessage], Meta(max_length=MAX_FACE_NAMES)]


class Message(Struct, tag_field="type", omit_defaults=True):
    """A JSON object whose `type` is the subclass's tag. Tags and field names are the wire format."""


class SourceHello(Message, tag="source", forbid_unknown_fields=True):
    """The first message of a client that publishes frames."""

    version: int
    skeleton: Skeleton | None = None
    face: FaceNameList = ()
    skin: SkinMessage | None = None
    token: Name | None = None
    face_map: FaceTableMessage = {}
    face_mesh: FaceMeshMessage | None = None
    landmarks: bool = False
    """Whether it sends landmarks instead of rotations, and therefore no skeleton."""


class ReceiverHello(Message, tag="receiver", forbid_unknown_fields=True):
    """The first message of a client that receives an avatar's frames."""

    version: int
    avatar: Name | None = None
    skeleton: Skeleton | None = None
    original: bool = False
    rotations: Literal["local", "normalized"] = "local"
    encoding: Literal["binary", "json"] = "binary"
    method: Method = "full"
    skin: SkinMessage | None = None
    face: FaceNameList | Literal["arkit"] = ()
    token: Name | None = None
    style: Name | None = None
    style_strength: Strength = 1.0
    plain_style: bool = False
    face_map: FaceTableMessage = {}
    face_mesh: FaceMeshMessage | None = None
    idle: bool = False
    anchor: bool = False


class DirectorHello(Message, tag="director", forbid_unknown_fields=True):
    """The first message of a client that queues utterances."""

    version: int
    skeleton: Skeleton | None = None
    skin: SkinMessage | None = None
    token: Name | None = None
    face_map: FaceTableMessage = {}
    face_mesh: FaceMeshMessage | None = None


class JsonFrame(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A source frame: `time` in seconds, local `rotations` as x, y, z, w, and the position of the hips."""

    time: float
    rotations: list[Quaternion]
    root: Vector | None = None
    face: list[float] | None = None


class Frames(Message, tag="frames", forbid_unknown_fields=True):
    """A single frame or a window."""

    frames: Annotated[list[JsonFrame], Meta(max_length=MAX_WINDOW_FRAMES)]


class MarkerMessage(Message, tag="marker"):
    """Text that belongs to the frame at `time` seconds."""

    time: float
    kind: str
    text: str


class Play(Message, tag="play", forbid_unknown_fields=True):
    """Queues an utterance, given as either `glosses` or `frames`."""

    id: Name = ""
    glosses: GlossList = ()
    frames: Annotated[list[JsonFrame], Meta(max_length=MAX_WINDOW_FRAMES)] = []
    face: FaceNameList = ()
    markers: Annotated[list[MarkerMessage], Meta(max_length=MAX_WINDOW_FRAMES)] = []
    caption: Annotated[str, Meta(max_length=MAX_CAPTION_LENGTH)] | None = None
    interrupt: bool = False
    spans: SpanList = ()


class Control(Message, tag="control", forbid_unknown_fields=True):
    """Controls a stream's queue."""

    action: Literal["pause", "resume", "cancel", "speed"]
    speed: float = 1.0


class SetStyle(Message, tag="style", forbid_unknown_fields=True):
    """Changes a receiver's style."""

    name: Name | None = None
    strength: Strength = 1.0
    plain: bool = False


class Ping(Message, tag="ping", forbid_unknown_fields=True):
    """A keep-alive message, which the server echoes."""


class Event(Message, tag="event"):
    """Reports the progress of the utterance `id`."""

    kind: str
    id: str
    message: str = ""
    spelled: tuple[str, ...] = ()
    """In "queued": the glosses that the lexicon lacks, which --spell-unknown fingerspells."""


class Ready(Message, tag="ready"):
    """Accepts a hello."""

    version: int
    avatars: list[str]
    fps: float
    styles: tuple[str, ...] = ()


class Avatar(Message, tag="avatar"):
    """The skeleton of the frames that follow."""

    skeleton: list[Joint]


class FaceNames(Message, tag="face"):
    """The names of the face weights that follow, and the source names that the avatar cannot show."""

    names: tuple[str, ...]
    lost: tuple[str, ...] = ()


class Status(Message, tag="status"):
    """A stream's state, pacing mode and buffering delay."""

    state: State
    mode: Mode
    delay_ms: int


class JsonOutput(Message, tag="frame"):
    """An output frame, for a receiver that asked for JSON."""

    time: float
    state: State
    latency_ms: float
    root: Vector
    rotations: list[Quaternion]
    face: list[float]


class Error(Message, tag="error"):
    """Reports a rejected message or connection."""

    message: str
    retry: bool = False
    """The server is full, and the same hello may be accepted later."""
    code: str = ""
    """Identifies a rejection that a client can explain to its user: "token" or "avatar"."""


Hello = SourceHello | ReceiverHello | DirectorHello
Request = Play | Control | SetStyle | Ping
ServerMessage = Ready | Avatar | FaceNames | Status | JsonOutput | MarkerMessage | Event | Ping | Error


def check_face_names(name_count: int, names: Iterable[str]) -> None:
    """Raise StreamError if `name_count` or any of `names` exceeds its limit, for schemaless protocols."""
    if name_count > MAX_FACE_NAMES or max(map(len, names), default=0) > MAX_NAME_LENGTH:
        raise StreamError(f"limit exceeded: {MAX_FACE_NAMES} face names of {MAX_NAME_LENGTH} characters each")


def to_skeleton(rig: Rig) -> list[Joint]:
    """Return the joints of `rig`, with their bone names and fingertips."""
    bones = {joint: bone for bone, joint in rig.bones.items()}
    tips = {joint: tuple(tip.tolist()) for joint, tip in rig.tips.values()}
    rows = zip(rig.names, rig.parents, rig.offsets.tolist(), rig.rest_rotations.tolist(), strict=True)
    return [
        Joint(name, parent, tuple(offset), tuple(rotation), bones.get(joint), tips.get(joint))
        for joint, (name, parent, offset, rotation) in enumerate(rows)
    ]


def to_skin(rig: Rig) -> SkinMessage | None:
    """Return the head and torso of `rig`, if it has a skin. The fingertips are part of the skeleton."""
    if rig.skin is None:
        return None
    mesh = rig.bind_skin(rig.skin.decimate(_MAX_SENT_VERTICES))
    is_used = mesh.weights > 0
    joints, weights = (
        [row[mask].tolist() for row, mask in zip(table, is_used, strict=True)]
        for table in (mesh.joints, mesh.weights.round(6))
    )
    vertices, triangles = mesh.vertices.tolist(), mesh.triangles.tolist()
    return SkinMessage(vertices, triangles, joints, weights, mesh.height, to_fit_message(rig))


def to_face_map(rig: Rig) -> FaceTable:
    """Return the meanings of the blend shapes of `rig` that their names do not give."""
    return dict(islice(rig.face_semantics.export_table().items(), MAX_FACE_NAMES))


def _build_mesh(skin: SkinMessage) -> Mesh:
    influence_counts = [len(row) for row in skin.joints]
    if len(influence_counts) != len(skin.vertices) or influence_counts != [len(row) for row in skin.weights]:
        raise RigError(
            "a skin needs a row of joints for each vertex, and a weight for each of those joints; "
            f"got {len(skin.vertices)} vertices, {len(skin.joints)} joint and {len(skin.weights)} weight rows"
        )
    is_used = np.arange(max(influence_counts, default=1)) < np.array(influence_counts, int)[:, None]
    joints, weights = np.zeros(is_used.shape, int), np.zeros(is_used.shape)
    joints[is_used], weights[is_used] = [*chain(*skin.joints)], [*chain(*skin.weights)]
    return Mesh(
        np.array(skin.vertices), np.array(skin.triangles, int).reshape(-1, 3), joints, weights, skin.height
    )


def to_rig(skeleton: list[Joint], skin: SkinMessage | None = None) -> Rig:
    """Build the rig that a hello declares, or raise RigError."""
    bones: dict[str, int] = {}
    for index, joint in enumerate(skeleton):
        if joint.bone and bones.setdefault(joint.bone, index) != index:
            raise RigError(
                f"joints {bones[joint.bone]} and {index} are both mapped to the bone {joint.bone!r}"
            )
    rig = Rig(
        [joint.name for joint in skeleton],
        [joint.parent for joint in skeleton],
        [joint.offset for joint in skeleton],
        [joint.rotation for joint in skeleton],
        bones,
        {index: joint.tip for index, joint in enumerate(skeleton) if joint.tip},
        _build_mesh(skin) if skin else None,
    )
    if skin and rig.skin is None:
        raise RigError("the skin needs triangles on both the head and the torso")
    if skin and skin.fit:
        apply_fit_message(skin.fit, rig)
    return rig


def to_face_mesh(message: FaceMeshMessage) -> FaceMesh:
    """Return the mesh that a hello declares, or raise FormatError."""
    shapes = {
        name: BlendShape(np.array(shape.indices, int), np.array(shape.deltas).reshape(-1, 3))
        for name, shape in message.shapes.items()
    }
    mesh = FaceMesh(np.array(message.vertices).reshape(-1, 3), np.zeros((0, 3), int), shapes)
    mesh.validate()
    return mesh
