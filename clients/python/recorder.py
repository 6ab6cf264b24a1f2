"""Records a stream to a file."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from clients.python.avatar_download import download_avatar, read_avatar
from clients.python.receiver import Receiver
from clients.python.reconnection import log
from clients.python.take_resampler import TakeResampler
from engines.common.errors import SigncastError
from engines.common.file_io import prefix_errors
from engines.formats import limits, recording
from engines.formats.bvh.writer import IncrementalBvhWriter
from engines.formats.registry import check_writable, load, save
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from realtime.protocols.types import Output, State, StreamError

_FLUSH_INTERVAL_SECONDS = 0.25
_MAX_LOST_SECONDS = 1.0


def record_stream(
    url: str, avatar: str | Rig | None, output_path: Path, seconds: float, on_start: Callable[[Path], None]
) -> None:
    """Record the stream at `url` to the new file `output_path`, for `seconds` or until KeyboardInterrupt.

    If the recording ends early or loses a second of frames, it is saved and then StreamError is raised.

    Args:
        avatar: the name of one of the server's avatars, a local rig, or None for the source's rig.
        on_start: called at the first frame, with the path of the file that frames are appended to.
    """
    check_writable(output_path)
    # A GLB cannot be appended to, so it is converted from a recording at the end.
    is_appendable = output_path.suffix.lower() in (".bvh", recording.SUFFIX)
    append_path = output_path if is_appendable else output_path.with_suffix(recording.SUFFIX)
    for path in (output_path, append_path):
        if path.exists():
            raise SigncastError(f"{path}: the file exists, and a recording never overwrites a file")
    stream_error = None
    gaps: list[tuple[float, int]] = []
    with Receiver(url, avatar, original=not avatar, reconnect=False) as receiver:
        needs_mesh = output_path.suffix.lower() == ".glb"
        model_file = (
            download_avatar(url, avatar) if needs_mesh and avatar and isinstance(avatar, str) else None
        )
        first_frame = next(frame for frame in receiver if frame.state is not State.RESTING)
        with prefix_errors(append_path), append_path.open("xb") as file:
            try:
                _write_frames(receiver, first_frame, file, seconds, on_start, gaps)
            except StreamError as error:
                stream_error = error
    if not is_appendable:
        clip = load(append_path)
        model = avatar if needs_mesh and isinstance(avatar, Rig) else None
        if model_file:
            model = read_avatar(model_file, receiver.rig)
        save(replace(clip, rig=model or clip.rig), output_path)
    if lost_count := sum(length for _, length in gaps):
        message = (
            f"{output_path}: {lost_count:,} frames were lost, the first at {gaps[0][0]:.2f} s; "
            "the recording holds the previous pose in their place"
        )
        if lost_count >= _MAX_LOST_SECONDS * receiver.fps and not stream_error:
            raise StreamError(message)
        log.warning("%s", message)
    if stream_error:
        raise StreamError(f"{append_path}: the recording ended early: {stream_error}")


def _write_frames(
    receiver: Receiver,
    first_frame: Output,
    file: BinaryIO,
    seconds: float,
    on_start: Callable[[Path], None],
    gaps: list[tuple[float, int]],
) -> None:
    """Append frames to `file` at the receiver's frame rate. Raise StreamError to end before `seconds`.

    The start in seconds and the length of each run of lost frames are appended to `gaps`.
    """
    rig, fps, is_bvh = receiver.rig, receiver.fps, file.name.lower().endswith(".bvh")
    flush_time = time.monotonic()
    resampler = TakeResampler(first_frame, fps, flush_time)
    writer = (IncrementalBvhWriter if is_bvh else recording.RecordingWriter)(file, rig, fps)
    with suppress(KeyboardInterrupt):
        on_start(Path(file.name))
        max_frame_count = limits.get_max_frame_count(len(rig))  # A longer clip could not be loaded.
        target_count, written_count = max(round(min(seconds * fps, max_frame_count)), 1), 0
        frame: Output | None = first_frame
        try:
            while (remaining_count := target_count - written_count) > 0:
                now, samples = time.monotonic(), []
                if frame:
                    if receiver.rig is not rig and not receiver.rig.has_same_skeleton(rig):
                        raise StreamError("the source was replaced by one with a different skeleton")
                    samples = resampler.add_frame(frame, now)
                elif resampler.add_silence(_FLUSH_INTERVAL_SECONDS) >= remaining_count:
                    samples = [resampler.get_held_sample()] * remaining_count
                for output in samples[:remaining_count]:
                    writer.add(Pose(output.rotations, output.root), *output.face[:2], output.markers)
                    written_count += 1
                if now - flush_time > _FLUSH_INTERVAL_SECONDS:
                    flush_time = now
                    writer.flush()
                frame = None
                with suppress(TimeoutError):
                    frame = receiver.receive(_FLUSH_INTERVAL_SECONDS)
        finally:
            writer.flush()
            for index, length in resampler.gaps:
                gaps += [(index / fps, min(length, written_count - index))] * (index < written_count)
        if seconds * fps > max_frame_count:
            raise StreamError(f"a clip of {len(rig)} joints holds at most {max_frame_count:,} frames")
