"""The rigs and the motion that the load generator streams: the user's own, or generated."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Pose
from engines.motion.rig import Rig
from engines.procedural.bodies import generate_random_rig
from engines.procedural.signing import generate_clip
from realtime.protocols import messages
from realtime.protocols.types import MAX_FACE_NAMES, Face, Frame

FPS = 60
JOINT_COUNT = 67
_CENTIMETRES_PER_METRE = 100
_SIGNS_PER_CLIP = 2
_MAX_LOOP_FRAMES = 600
# Name: parent bone, and offset from it in metres.
_LEAF_JOINTS = {
    "head_end": ("head", (0, 0.2, 0.02)),
    "leftEye": ("head", (0.03, 0.08, 0.08)),
    "rightEye": ("head", (-0.03, 0.08, 0.08)),
    "leftToes_end": ("leftToes", (0, 0, 0.07)),
    "rightToes_end": ("rightToes", (0, 0, 0.07)),
}


def generate_rig(rng: np.random.Generator, joint_count: int = JOINT_COUNT) -> Rig:
    """Return a rig with random proportions and bone axes, in centimetres, with Mixamo's hierarchy.

    That hierarchy has 52 bones, two eyes and 13 end joints. A `joint_count` above 67 adds hair joints.
    """
    base = generate_random_rig(rng)
    leaves = [(f"{base.names[joint]}_end", joint, offset) for joint, offset in base.ends.items()]
    leaves += [(name, base.bones[bone], np.array(offset)) for name, (bone, offset) in _LEAF_JOINTS.items()]
    leaves += [
        (f"hair{index}", base.bones["head"], rng.normal(0, 0.05, 3))
        for index in range(joint_count - JOINT_COUNT)
    ]
    leaf_names, leaf_parents, leaf_offsets = zip(*leaves, strict=True)
    parents = [*base.parents, *leaf_parents]
    world_rotations = quat.normalize(rng.normal(size=(len(parents), 4)))
    world_to_parent = quat.inverse(np.vstack([world_rotations, quat.IDENTITY])[parents])
    return Rig(
        [*base.names, *leaf_names],
        parents,
        quat.rotate(world_to_parent, np.vstack([base.offsets, leaf_offsets])) * _CENTIMETRES_PER_METRE,
        quat.multiply(world_to_parent, world_rotations),
        base.bones,
    )


@cache
def generate_avatar(stream_index: int) -> Rig:
    """Return the avatar of stream `stream_index`, which no other stream shares."""
    return generate_rig(np.random.default_rng([stream_index, 0]))


def generate_source_clip(stream_index: int) -> Clip:
    """Return a looping clip at `FPS`, on a signer that only stream `stream_index` uses."""
    return generate_clip(
        generate_rig(np.random.default_rng([stream_index, 1])), stream_index, _SIGNS_PER_CLIP, FPS
    )


@dataclass(frozen=True)
class Workload:
    """What each stream sends and receives. By default, it has a generated signer and avatar of its own."""

    clip: Clip | None = None
    avatar: Rig | str | None = None
    """A rig, or the name of one of the server's avatars."""
    fps: float = FPS
    """The source's rate. The clip is sampled at it."""
    window: int = 1
    """Frames in each message."""
    stride: int = 1
    """New frames in each message."""

    def sample_frames(self, stream_index: int, timestamp: float) -> tuple[Rig, list[Frame]]:
        """Return the signer of stream `stream_index`, and the frames that it loops, each with `timestamp`."""
        clip = self.clip or generate_source_clip(stream_index)
        names = tuple(clip.face)
        weights = np.reshape([*clip.face.values()], (len(names), len(clip))).T
        indices = np.arange(0, len(clip), clip.fps / self.fps)[:_MAX_LOOP_FRAMES].astype(int)
        return clip.rig, [
            Frame.from_pose(timestamp, Pose(clip.rotations[i], clip.root[i]), Face(names, weights[i]))
            for i in indices.clip(max=len(clip) - 1)
        ]

    def build_receiver_hello(self, stream_index: int) -> messages.ReceiverHello:
        """Return the hello of the receivers of stream `stream_index`, with no token or style."""
        avatar = self.avatar or generate_avatar(stream_index)
        if isinstance(avatar, str):
            return messages.ReceiverHello(messages.VERSION, avatar=avatar)
        return messages.ReceiverHello(
            messages.VERSION,
            skeleton=messages.to_skeleton(avatar),
            skin=messages.to_skin(avatar),
            face=avatar.face_names[:MAX_FACE_NAMES],
            face_map=messages.to_face_map(avatar),
        )


DEFAULT_WORKLOAD = Workload()
