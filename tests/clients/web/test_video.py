"""Video output: `signcast compose` with a real browser and real encoders."""

import av
import numpy as np
import pytest

import signcast
from clients.web import PAGES_DIRECTORY
from clients.web.browser import find_browser
from clients.web.subtitles import format_webvtt
from signcast import Clip, Marker
from signcast.cli import main
from tests.support.toolchains import require_tool

COMPOSE = ["compose", "fs-A", "--alphabet=asl", "--fps=10"]


@pytest.fixture
def small_video_arguments(short, tmp_path):
    require_tool("Chromium on PATH, and the built pages", find_browser() or "chromium", PAGES_DIRECTORY)
    signcast.save(short, tmp_path / "avatar.bvh")
    return [*COMPOSE, "--size=96x128", f"--avatar={tmp_path / 'avatar.bvh'}"]


def decode_frames(path, decoder_name):
    """Return RGBA frames [T, height, width, 4]. FFmpeg's default VP9 decoder would ignore alpha."""
    with av.open(path) as container:
        decoder = av.CodecContext.create(decoder_name, "r")
        decoder.extradata = container.streams.video[0].codec_context.extradata
        frames = [frame for packet in container.demux() for frame in decoder.decode(packet)]
        return np.array([frame.to_ndarray(format="rgba") for frame in frames], int)


def test_mp4_has_every_frame_on_its_background_and_subtitles(small_video_arguments, short, tmp_path):
    arguments = [*small_video_arguments, "--caption=A", "--background=00b140", "-o", str(tmp_path / "a.mp4")]
    assert main(arguments) == 0
    frames = decode_frames(tmp_path / "a.mp4", "h264")
    assert frames.shape[:3] == (
        len(signcast.compose(["fs-A"], None, short.rig, alphabet="asl", fps=10)),
        128,
        96,
    )
    assert np.abs(frames[:, 0, 0, :3] - [0, 0xB1, 0x40]).max() <= 4
    assert np.abs(frames[len(frames) // 2] - frames[0]).max() > 80
    assert (tmp_path / "a.vtt").read_text().splitlines()[3] == "A"


def test_webm_is_transparent_around_the_avatar(small_video_arguments, tmp_path):
    assert main([*small_video_arguments, "-o", str(tmp_path / "a.webm")]) == 0
    alpha = decode_frames(tmp_path / "a.webm", "libvpx-vp9")[..., 3]
    assert alpha[:, 0, 0].max() < 8 and alpha[:, 55, 48].min() > 247


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.mp4", "--size=95x128"], "even numbers"),
        (["-o", "a.mp4", "--background=transparent"], "only .webm"),
        (["-o", "a.webm", "--background=grean"], "'grean'"),
        (["-o", "a.glb", "--size=96x128"], "apply only to"),
        (["-o", "a.mov"], ".mp4, .webm"),
        (["-o", "missing/a.mp4"], "missing/a.mp4"),
    ],
)
def test_invalid_options_are_named_and_write_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*COMPOSE, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert [*tmp_path.iterdir()] == []


def test_webvtt_escapes_text_and_ends_each_cue(short):
    markers = [Marker(0.25, "gloss", "A"), Marker(0.25, "caption", "<b>&\n\n--> é"), Marker(1, "caption", "")]
    clip = Clip(short.rig, 60, short.rotations, short.root, markers=markers)
    assert format_webvtt(clip) == "WEBVTT\n\n00:00:00.250 --> 00:00:01.000\n&lt;b&gt;&amp;\n--&gt; é\n"
    clip = Clip(short.rig, 60, short.rotations, short.root, markers=markers[:1])
    assert format_webvtt(clip) == "WEBVTT\n\n00:00:00.250 --> 00:00:01.200\nA\n"
