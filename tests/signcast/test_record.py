import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import signcast
from engines.formats import limits
from signcast.cli import main
from tests.support.full_disk import limit_file_size
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import run_test_server


@pytest.fixture
def url(avatar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with run_test_server({"avatar": avatar}) as server:
        yield server.get_url()


@pytest.mark.parametrize("suffix", ["signcast", "glb"])
def test_recording_preserves_motion_face_markers_and_timecode(url, short, suffix):
    markers = [signcast.Marker(0.5, "gloss", "HELLO"), signcast.Marker(0.6, "timecode", "10:00:00:15")]
    clip = replace(short, face={"jawOpen": np.linspace(0, 0.71, 72)}, markers=markers)

    def play_clip():
        with signcast.Source(clip.rig, url, face=["jawOpen"]) as source:
            time.sleep(0.4)
            source.play(clip, window=8)

    with ThreadPoolExecutor() as pool:
        pool.submit(play_clip)
        assert main(["record", "-o", f"recording.{suffix}", "--url", url, "--seconds", "1"]) == 0
    recorded = signcast.load("recording.signcast")
    assert compute_max_angle_degrees(recorded.rotations, clip.rotations[:60]) < 0.001
    np.testing.assert_allclose(recorded.face["jawOpen"], clip.face["jawOpen"][:60], atol=1e-6)
    assert recorded.markers == markers
    assert len(signcast.load(f"recording.{suffix}")) == 60


@pytest.mark.parametrize("name", ["recording.signcast", "recording.bvh"])
def test_killed_recorder_leaves_a_readable_file(url, signing, name):
    command = [sys.executable, "-m", "signcast", "record", "-o", name, "--url", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as recorder, ThreadPoolExecutor() as pool:
        try:
            with signcast.Source(signing.rig, url) as source:
                # The loop lasts however long the recorder takes to start, and ends when `source` closes.
                pool.submit(source.play, slice_clip(signing, 0, 420), loop=True)
                recorder.stderr.readline()
                time.sleep(2)
                recorder.kill()
        finally:
            recorder.kill()
    with Path(name).open("ab") as file:
        file.write(b"0.5 1.5 -2")  # a truncated write
    assert 60 <= len(signcast.load(name)) <= 180


def test_existing_file_is_not_overwritten(url, capsys):
    Path("recording.bvh").write_text("existing")
    assert main(["record", "-o", "recording.bvh", "--url", url]) == 1
    assert re.search("recording.bvh: the file exists", capsys.readouterr().err)


def record_while_playing(url, clip, name):
    def play_clip():
        with signcast.Source(clip.rig, url) as source:
            time.sleep(0.4)
            source.play(clip, window=8)

    with ThreadPoolExecutor() as pool:
        pool.submit(play_clip)
        return main(["record", "-o", name, "--url", url, "--seconds", "20"])


@pytest.mark.parametrize(
    ("name", "expected_name"), [("a.bvh", "a.bvh"), ("a.signcast",) * 2, ("a.glb", "a.signcast")]
)
def test_full_disk_is_reported_and_leaves_a_readable_file(url, short, capsys, name, expected_name):
    with limit_file_size(70_000):
        assert record_while_playing(url, short, name) == 1
    assert capsys.readouterr().err.endswith(f"signcast: {expected_name}: File too large\n")
    assert [path.name for path in Path().iterdir()] == [expected_name]
    assert len(signcast.load(expected_name)) >= 1


def test_recording_ends_at_the_frame_limit(url, short, capsys, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROTATIONS", 20 * len(short.rig))
    assert record_while_playing(url, short, "a.bvh") == 1
    assert (
        "a.bvh: the recording ended early: a clip of 52 joints holds at most 20 frames"
        in capsys.readouterr().err
    )
    assert len(signcast.load("a.bvh")) == 20
