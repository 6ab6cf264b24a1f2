"""Writes Biovision Hierarchy files."""

import re
from io import StringIO
from typing import IO, Any, BinaryIO, TextIO

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Pose
from engines.motion.rig import Rig

_FRAMES_PER_BLOCK = 512


class _BvhEncoder:
    """Encodes a rig as Y up and facing +Z, in the rig's units. Zero rotation is its rest pose."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        # Each joint's rest orientation in the output space. BVH has no rest rotations.
        self._rest_orientations = quat.multiply(rig.upright, rig.rest_world_rotations)
        positions = quat.rotate(rig.upright, rig.rest_positions)
        self._offsets = positions - positions[rig.tree.parents]
        for joint, tip in rig.tips.values():
            children = rig.tree.list_children(joint)
            if children and not any(np.array_equal(rig.offsets[child], tip) for child in children):
                # The rig rejected this fingertip joint's offset as implausible; write its estimate.
                self._offsets[children[0]] = quat.rotate(self._rest_orientations[joint], tip)
        self._offsets[0] = 0  # Readers disagree on whether position channels add to the root's offset.
        self._order = _write_hierarchy(rig, self._offsets, self._rest_orientations, text := StringIO())
        self._hierarchy = text.getvalue()

    def format_header(self, frame_count_text: str, fps: float) -> str:
        """Return the HIERARCHY section and the header of the MOTION section."""
        return f"{self._hierarchy}MOTION\nFrames: {frame_count_text}\nFrame Time: {1 / fps:.10f}\n"

    def write_frames(self, poses: Pose, file: IO[Any]) -> None:
        """Write one row to `file` for each of `poses`, whose arrays have a leading frame axis."""
        rig = self._rig
        local_to_rest = quat.multiply(self._rest_orientations, quat.inverse(rig.rest_rotations))
        rotations = quat.multiply(
            quat.multiply(local_to_rest, poses.rotations), quat.inverse(self._rest_orientations)
        )
        hips = np.zeros((len(rotations), 3))
        for joint in reversed(rig.tree.list_path_from_root(rig.bones["hips"])):
            hips = self._offsets[joint] + quat.rotate(rotations[:, joint], hips)
        root = quat.rotate(rig.upright, poses.root) - hips
        angles = _convert_to_zxy_degrees(rotations[:, self._order]).reshape(len(root), -1)
        np.savetxt(file, np.hstack([root, angles]), fmt=["%.6f"] * 3 + ["%.4f"] * angles.shape[1])


def write_bvh(clip: Clip, file: TextIO) -> None:
    """Write the skeleton and motion of `clip` to `file`. BVH stores no face curves or markers."""
    encoder = _BvhEncoder(clip.rig)
    file.write(encoder.format_header(str(len(clip)), clip.fps))
    for start in range(0, len(clip), _FRAMES_PER_BLOCK):
        block = slice(start, start + _FRAMES_PER_BLOCK)
        encoder.write_frames(Pose(clip.rotations[block], clip.root[block]), file)


class IncrementalBvhWriter:
    """Appends frames to `file`, which is a valid BVH file after each flush.

    The header's frame count is zero-padded, so that it can be overwritten in place.
    """

    def __init__(self, file: BinaryIO, rig: Rig, fps: float) -> None:
        self._file, self._encoder, self._fps = file, _BvhEncoder(rig), fps
        self._pending_poses: list[Pose] = []
        self._frame_count = 0
        self._end_offset = file.write(self._encode_header())
        file.flush()

    def add(self, pose: Pose, *_: object) -> None:
        """Buffer `pose` until the next flush. Further arguments (face weights, markers) are ignored."""
        self._pending_poses.append(pose)

    def flush(self) -> None:
        """Write the buffered frames, then update the frame count. Safe to retry after an I/O error."""
        if self._pending_poses:
            self._file.seek(self._end_offset)
            poses = Pose(*map(np.array, zip(*self._pending_poses, strict=True)))
            self._encoder.write_frames(poses, self._file)
            self._file.flush()
            self._end_offset = self._file.tell()
            self._frame_count, self._pending_poses = self._frame_count + len(self._pending_poses), []
        self._file.seek(0)
        self._file.write(self._encode_header())
        self._file.flush()

    def _encode_header(self) -> bytes:
        return self._encoder.format_header(f"{self._frame_count:010}", self._fps).encode()


def _write_hierarchy(rig: Rig, offsets: Array, rest_orientations: Array, file: TextIO) -> list[int]:
    """Write the HIERARCHY section to `file`, and return the joint indices in the order written."""
    ends = rig.joint_ends
    order: list[int] = []
    file.write("HIERARCHY\n")
    stack: list[tuple[int | None, str]] = [(0, "")]
    while stack:
        joint, indent = stack.pop()
        if joint is None:
            file.write(f"{indent}}}\n")
            continue
        order.append(joint)
        name = re.sub(r"[\r\n{}]", "_", rig.names[joint])  # These characters would terminate the name.
        channels = "3" if joint else "6 Xposition Yposition Zposition"
        lines = [f"{'JOINT' if joint else 'ROOT'} {name}", "{", f"\tOFFSET {_format_vector(offsets[joint])}"]
        lines.append(f"\tCHANNELS {channels} Zrotation Xrotation Yrotation")
        children = rig.tree.list_children(joint)
        if not children:
            end = quat.rotate(rest_orientations[joint], ends.get(joint, np.zeros(3)))
            lines += ["\tEnd Site", "\t{", f"\t\tOFFSET {_format_vector(end)}", "\t}"]
        file.writelines(f"{indent}{line}\n" for line in lines)
        stack += [(None, indent), *((child, indent + "\t") for child in reversed(children))]
    return order


def _format_vector(vector: Array) -> str:
    return " ".join(f"{value + 0.0:.7f}" for value in vector.round(7))


def _convert_to_zxy_degrees(rotations: Array) -> Array:
    """Return angles z, x, y of Rz Rx Ry = `rotations`, from half angles, which is exact at gimbal lock."""
    x, y, z, w = np.moveaxis(rotations, -1, 0)
    half_sum, half_difference = np.arctan2(z + y, w + x), np.arctan2(z - y, w - x)
    pitch = 2 * np.arctan2(np.hypot(z + y, w + x), np.hypot(z - y, w - x)) - np.pi / 2
    angles = np.stack([half_sum + half_difference, pitch, half_sum - half_difference], axis=-1)
    return (np.degrees(angles) + 180) % 360 - 180
