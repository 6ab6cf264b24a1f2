"""Reads Biovision Hierarchy files."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from engines.common.errors import FormatError
from engines.common.types import Array
from engines.formats.ignored_content import add_ignored_content
from engines.formats.limits import check_frame_count
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.kinematics import Tree
from engines.motion.rig import MAX_JOINTS
from engines.motion.skeleton import BoneNameMap, Skeleton, resolve_joint_names

log = logging.getLogger("signcast")
_CHANNELS = {f"{axis}{kind}": (kind, i) for kind in ("position", "rotation") for i, axis in enumerate("xyz")}
_MOTION = re.compile(r"^[ \t]*MOTION\b\s*Frames\s*:\s*(\S+)\s+Frame\s+Time\s*:\s*(\S+)", re.I | re.M)
# A joint name extends to the end of its line or to a brace, so it may contain spaces.
_TOKEN = re.compile(r"(?i:ROOT|JOINT|End)[ \t]+[^{\r\n]*|[{}]|[^\s{}]+")
_FRAMES_PER_BLOCK = 512


@dataclass
class _BvhHierarchy:
    names: list[str] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    offsets: list[list[float]] = field(default_factory=list)
    ends: dict[int, list[float]] = field(default_factory=dict)
    channels: list[tuple[int, str, int]] = field(default_factory=list)
    """For each column of the motion data: the joint index, the channel type and the axis."""


class _BvhTokenizer:
    """Reads the tokens of the HIERARCHY section, and tracks the line number for error messages."""

    def __init__(self, text: str) -> None:
        self._text, self._matches, self._position = text, _TOKEN.finditer(text), 0

    def __iter__(self) -> Iterator[str]:
        for match in self._matches:
            self._position = match.start()
            yield match.group()

    def read_token(self) -> str:
        """Return the next token, or a description of the end of input."""
        return next(iter(self), "the end of the hierarchy")

    def read_number(self) -> float:
        """Return the next token as a number."""
        token = self.read_token()
        try:
            return float(token)
        except ValueError:
            raise self.build_error(f"expected a number, found {token[:40]!r}") from None

    def expect_token(self, expected: str) -> None:
        """Consume the next token, which must equal `expected`, ignoring case."""
        if (token := self.read_token()).upper() != expected:
            raise self.build_error(f"expected {expected}, found {token[:40]!r}")

    def build_error(self, message: str) -> FormatError:
        """Return an error with `message`, prefixed by the current line number."""
        line = self._text.count("\n", 0, self._position) + 1
        return FormatError(f"line {line}: {message}")


def read_bvh(text: str, bone_map: BoneNameMap | None = None, path: Path = Path("<text>")) -> Clip:
    """Parse the BVH `text` into a clip in the file's units.

    `bone_map` overrides the automatic mapping. `path` names the file in warnings.
    """
    motion = _MOTION.search(text)
    hierarchy = _read_hierarchy(_BvhTokenizer(text[: motion.start()] if motion else text))
    fps, values = 60.0, np.zeros((0, len(hierarchy.channels)))
    if motion:
        fps, values = _read_motion(text, motion, hierarchy, path)
    rotations, translations = _convert_channels(hierarchy, values)
    offsets, ends = (
        np.array(hierarchy.offsets),
        {joint: np.array(end) for joint, end in hierarchy.ends.items()},
    )
    skeleton = Skeleton(
        hierarchy.names, hierarchy.parents, offsets, np.tile(quat.IDENTITY, (len(offsets), 1)), ends
    )
    bones = skeleton.find_bones(resolve_joint_names(bone_map or {}, hierarchy.names), rotations)
    hips_path = Tree(hierarchy.parents).list_path_from_root(bones["hips"])
    joint_positions = _resolve_positions(hierarchy, translations, hips_path) if len(values) else {}
    root = np.zeros((len(values), 3))
    for joint in reversed(hips_path):
        root = translations.get(joint, offsets[joint]) + quat.rotate(rotations[:, joint], root)
    skeleton, rotations = skeleton.fit_to_motion(bones, rotations, joint_positions, scale=1, tolerance=0)
    clip = skeleton.to_clip(bones, fps, rotations, root)
    return add_ignored_content(clip, {"scale channels of joints": _list_scaled_joints(hierarchy, values)})


def _resolve_positions(
    hierarchy: _BvhHierarchy, translations: dict[int, Array], hips_path: list[int]
) -> dict[int, Array]:
    """Return parent-relative positions [T, 3] by joint index, for `translations` not on `hips_path`.

    Position channels replace the offset, unless those of the file are nearer to zero, as in MakeHuman's.
    """
    translations = {joint: rows for joint, rows in translations.items() if joint not in hips_path}
    offsets = np.zeros((len(hierarchy.names), 3))
    for joint, kind, axis in hierarchy.channels if translations else ():
        if kind == "position":
            offsets[joint, axis] = hierarchy.offsets[joint][axis]
    # The sum over joints is a vote: a short bone may be displaced by more than its length.
    score = sum(
        (quat.length(rows - offsets[joint]) - quat.length(rows)).mean()
        for joint, rows in translations.items()
    )
    return (
        {joint: rows + offsets[joint] for joint, rows in translations.items()} if score > 0 else translations
    )


def _read_motion(
    text: str, motion: re.Match[str], hierarchy: _BvhHierarchy, path: Path
) -> tuple[float, Array]:
    """Return the frame rate and the channel values [T, channels] after the `motion` header."""
    first_line = text.count("\n", 0, motion.end()) + 1
    try:
        frame_count, frame_time = int(motion[1]), float(motion[2])
    except ValueError:
        raise FormatError(
            f"line {first_line}: Frames must be an integer and Frame Time a number, "
            f"not {motion[1][:40]!r} and {motion[2][:40]!r}"
        ) from None
    check_frame_count(frame_count, len(hierarchy.names))
    rows = text[motion.end() :]
    # A zero-padded count marks a recording, which may have been terminated before updating its header.
    if re.fullmatch(r"0\d{9}", motion[1]):
        rows = "\n".join(rows.split("\n")[: frame_count + 1])
    values = _read_values(rows, first_line, frame_count, hierarchy, path)
    if not 1e-4 <= frame_time <= 10:
        if len(values) > 1:
            raise FormatError(f"line {first_line}: Frame Time must be 0.0001 to 10 s, not {frame_time}")
        frame_time = 1 / 60
    return _infer_frame_rate(frame_time), values


def _read_hierarchy(tokens: _BvhTokenizer) -> _BvhHierarchy:
    hierarchy = _BvhHierarchy()
    joint_stack: list[int] = []
    tokens.expect_token("HIERARCHY")
    for token in tokens:
        keyword, *name = token.split(maxsplit=1)
        keyword = keyword.upper()
        if keyword == ("JOINT" if hierarchy.names else "ROOT") and (joint_stack or not hierarchy.names):
            if len(hierarchy.names) == MAX_JOINTS:
                raise tokens.build_error(f"more than {MAX_JOINTS} joints")
            hierarchy.parents.append(joint_stack[-1] if joint_stack else -1)
            joint_stack.append(len(hierarchy.names))
            hierarchy.names.append("".join(name).strip())
            hierarchy.offsets.append([0.0] * 3)
            tokens.expect_token("{")
        elif not joint_stack:
            expected = "MOTION, Frames and Frame Time" if hierarchy.names else "ROOT"
            raise tokens.build_error(f"expected {expected}, found {token[:40]!r}")
        elif keyword == "OFFSET":
            hierarchy.offsets[joint_stack[-1]] = [tokens.read_number() for _ in range(3)]
        elif keyword == "CHANNELS":
            hierarchy.channels += [(joint_stack[-1], *channel) for channel in _read_channels(tokens)]
        elif keyword == "END":
            tokens.expect_token("{")
            tokens.expect_token("OFFSET")
            hierarchy.ends[joint_stack[-1]] = [tokens.read_number() for _ in range(3)]
            tokens.expect_token("}")
        elif keyword == "}":
            joint_stack.pop()
        else:
            raise tokens.build_error(
                f"unexpected {token[:40]!r} in joint {hierarchy.names[joint_stack[-1]]!r}"
            )
    if not hierarchy.names:
        raise tokens.build_error("expected ROOT, found the end of the hierarchy")
    if joint_stack:
        raise tokens.build_error(f"the hierarchy ends inside joint {hierarchy.names[joint_stack[-1]]!r}")
    return hierarchy


def _read_channels(tokens: _BvhTokenizer) -> Iterator[tuple[str, int]]:
    count = tokens.read_number()
    if count not in range(10):
        raise tokens.build_error(f"CHANNELS must be 0 to 9, not {count:g}")
    for _ in range(int(count)):
        name = tokens.read_token()
        if name.lower() in ("xscale", "yscale", "zscale"):
            yield "scale", 0
        elif name.lower() in _CHANNELS:
            yield _CHANNELS[name.lower()]
        else:
            raise tokens.build_error(f"{name[:40]!r} is not a channel such as Xposition or Zrotation")


def _read_values(text: str, first_line: int, frame_count: int, hierarchy: _BvhHierarchy, path: Path) -> Array:
    """Return all rows of `text`. Those beyond `frame_count` are read up to the first malformed one."""
    rows = [(line_number, row) for line_number, row in enumerate(text.split("\n"), first_line) if row.strip()]
    check_frame_count(len(rows), len(hierarchy.names))
    lines, channel_count = [row for _, row in rows], len(hierarchy.channels)
    while (values := _parse_rows(lines, channel_count)) is None:
        index = next(index for index, row in enumerate(lines) if _parse_rows([row], channel_count) is None)
        if index < max(frame_count, 1):
            count = len(lines[index].split())
            problem = (
                "a value that is not a number"
                if count == channel_count
                else f"{count} values, not {channel_count}"
            )
            raise FormatError(f"line {rows[index][0]}: the frame has {problem}")
        del lines[index:]
    if len(rows) < frame_count:
        last_line = rows[-1][0] if rows else first_line
        raise FormatError(
            f"line {last_line}: the file ends after {len(rows)} frames but declares {frame_count}"
        )
    if len(rows) > frame_count:
        log.warning(
            "%s: declares %d frames but has %d rows; playing %d", path, frame_count, len(rows), len(values)
        )
    return values


def _list_scaled_joints(hierarchy: _BvhHierarchy, values: Array) -> list[str]:
    """Return the names of the joints that have a scale channel with `values` other than 1."""
    joints = {
        joint
        for column, (joint, kind, _) in enumerate(hierarchy.channels)
        if kind == "scale" and not np.allclose(values[:, column], 1, atol=1e-3)
    }
    return [hierarchy.names[joint] for joint in sorted(joints)]


def _parse_rows(rows: list[str], channel_count: int) -> Array | None:
    """Return the values [len(rows), `channel_count`], or None if any row is malformed."""
    try:
        values = np.loadtxt(rows, ndmin=2, comments=None) if rows else np.zeros((0, channel_count))
    except ValueError:
        return None
    return values if values.shape[1] == channel_count and np.isfinite(values).all() else None


def _infer_frame_rate(frame_time: float) -> float:
    """Undo the rounding of `frame_time`: 0.0333 s gives 30 fps, while 0.033367 s gives 29.97."""
    integer_fps = max(round(1 / frame_time), 1)
    is_rounded = any(abs(round(1 / integer_fps, digits) - frame_time) < 1e-12 for digits in range(4, 8))
    return float(integer_fps) if is_rounded or abs(integer_fps * frame_time - 1) < 2e-4 else 1 / frame_time


def _convert_channels(hierarchy: _BvhHierarchy, values: Array) -> tuple[Array, dict[int, Array]]:
    """Return rotations [T, J, 4], and positions [T, 3] by joint for those with position channels."""
    rotation_channels: list[list[tuple[int, int]]] = [[] for _ in hierarchy.names]
    translations: dict[int, Array] = {}
    for column, (joint, kind, axis) in enumerate(hierarchy.channels):
        if kind == "rotation":
            rotation_channels[joint].append((column, axis))
        elif kind == "position":
            if joint not in translations:
                translations[joint] = np.tile(hierarchy.offsets[joint], (len(values), 1))
            translations[joint][:, axis] = values[:, column]
    rotations = np.tile(quat.IDENTITY, (len(values), len(rotation_channels), 1))
    # Vectorized across joints: each step applies one rotation channel of every joint.
    for step in range(max(map(len, rotation_channels))):
        joints = [joint for joint, channels in enumerate(rotation_channels) if len(channels) > step]
        columns, axes = np.transpose([rotation_channels[joint][step] for joint in joints])
        for start in range(0, len(values), _FRAMES_PER_BLOCK):
            block = slice(start, start + _FRAMES_PER_BLOCK)
            rotation = quat.from_axis_angle(np.eye(3)[axes], np.radians(values[block, columns]))
            rotations[block, joints] = quat.multiply(rotations[block, joints], rotation) if step else rotation
    return rotations, translations
