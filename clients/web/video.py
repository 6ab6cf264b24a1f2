"""Writes a clip as a video of the stage, with its captions in a WebVTT file."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageColor

from clients.web.subtitles import format_webvtt
from engines.common.errors import SigncastError
from engines.common.file_io import prefix_errors, write_atomically
from engines.motion.clip import Clip

VIDEO_SUFFIXES = (".mp4", ".webm")
DEFAULT_SIZE = (1280, 720)
_DEFAULT_BACKGROUNDS = {".mp4": "#7396bb", ".webm": "transparent"}
_MIN_PIXELS, _MAX_PIXELS = 16, 4096
_BT709 = 1  # FFmpeg's number for the matrix, the primaries and the transfer function alike.


@dataclass(frozen=True)
class VideoFile:
    """An MP4 or WebM file to write. Construction raises SigncastError if it cannot be written.

    Attributes:
        width, height: even numbers of pixels.
        background: a CSS colour, or "transparent" for WebM; None for the format's default.
    """

    path: Path
    width: int
    height: int
    background: str | None = None

    def __post_init__(self) -> None:
        if not all(
            size % 2 == 0 and _MIN_PIXELS <= size <= _MAX_PIXELS for size in (self.width, self.height)
        ):
            raise SigncastError(
                f"the size must be even numbers from {_MIN_PIXELS} to {_MAX_PIXELS}, "
                f"not {self.width}x{self.height}"
            )
        if self._parse_background()[3] < 255 and self._suffix != ".webm":
            raise SigncastError(f"the background {self.background!r} needs alpha, which only .webm has")
        if not (find_spec("av") and find_spec("playwright")):
            raise SigncastError('video requires the video extra: run `pip install ".[video]"` in a clone')

    @property
    def subtitles_path(self) -> Path:
        """The WebVTT file beside the video."""
        return self.path.with_suffix(".vtt")

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    def write_clip(self, clip: Clip) -> None:
        """Render each frame of `clip` on its rig's model. Neither file is replaced unless that succeeds."""
        from tqdm import tqdm

        from clients.web.browser import render_frames

        with (
            prefix_errors(self.path),
            write_atomically(self.path) as temporary_path,
            closing(render_frames(clip, self.width, self.height)) as images,
        ):
            progress = tqdm(images, total=len(clip), unit="frame", leave=False, disable=None)
            self._encode_images(progress, clip.fps, temporary_path)
        with prefix_errors(self.subtitles_path), write_atomically(self.subtitles_path) as temporary_path:
            temporary_path.write_text(format_webvtt(clip), "utf-8", errors="replace", newline="\n")

    def _parse_background(self) -> tuple[int, ...]:
        text = self.background or _DEFAULT_BACKGROUNDS[self._suffix]
        for candidate in ("#0000" if text == "transparent" else text, f"#{text}"):
            try:
                return (*ImageColor.getrgb(candidate), 255)[:4]
            except ValueError:
                continue
        raise SigncastError(f"the background must be transparent or a colour such as 00b140, not {text!r}")

    def _encode_images(self, images: Iterable[Image.Image], fps: float, path: Path) -> None:
        import av

        backdrop = Image.new("RGBA", (self.width, self.height), self._parse_background())
        rate, is_mp4 = Fraction(fps).limit_denominator(1001), self._suffix == ".mp4"
        path.touch()  # FFmpeg would report an unwritable path only after the first frames.
        options = {"movflags": "+faststart"} if is_mp4 else {}
        with av.open(str(path.absolute()), "w", self._suffix[1:], container_options=options) as container:
            if is_mp4:
                stream = container.add_stream("libx264", rate, {"crf": "18"})
            else:
                stream = container.add_stream("libvpx-vp9", rate, {"crf": "24", "b": "0", "cpu-used": "4"})
            context = stream.cctx
            context.width, context.height = self.width, self.height
            context.pix_fmt = "yuv420p" if is_mp4 else "yuva420p"
            context.colorspace = context.color_primaries = context.color_trc = _BT709
            for image in images:
                frame = av.VideoFrame.from_bytes(
                    Image.alpha_composite(backdrop, image).tobytes(), *image.size
                )
                container.mux(stream.encode(frame.reformat(format=context.pix_fmt, dst_colorspace="ITU709")))
            container.mux(stream.encode())
