"""The camera page, with the real tracker in a real browser, and the tracker's installation."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import expect

import signcast
from clients.web import PAGES
from clients.web.tracker_files import TRACKER_URL_PREFIX, copy_tracker_files, download_tracker_files
from clients.web.video import VideoFile
from engines.character import GENERATED_AVATAR_PATH
from engines.evaluation.metrics import JointTrajectories
from engines.motion.humanoid import SIDES
from engines.tracking.face_points import FACE_POINT_NAMES
from realtime.runtime.auth import Tokens
from signcast import Clip, Receiver, SigncastError
from tests.support import pages
from tests.support.servers import run_test_server
from tests.support.toolchains import require_tool


@pytest.fixture(scope="module")
def tracker_directory(tmp_path_factory):
    require_tool("npm, which downloads the tracker", "npm")
    download_tracker_files(directory := tmp_path_factory.mktemp("tracker"))
    return directory


@pytest.fixture(scope="module")
def letter_video(browser, tmp_path_factory):
    """The generated avatar holding the letter L, as a clip and as the path of a video."""
    rig = signcast.load(GENERATED_AVATAR_PATH).rig
    spelled = signcast.compose([{"gloss": "fs-L", "hold": 2}], None, rig, alphabet="asl", fps=10)
    frames = [len(spelled) // 2] * 2
    clip, path = (
        Clip(rig, 30, spelled.rotations[frames], spelled.root[frames]),
        tmp_path_factory.mktemp("video"),
    )
    with ThreadPoolExecutor() as executor:  # A thread can run only one Playwright.
        executor.submit(VideoFile(path / "letter.webm", 640, 480, "#7396bb").write_clip, clip).result()
    return clip, path / "letter.webm"


def receive_pose(receiver):
    """Return the next live frame of `receiver`. A slow tracker gives only one before the stream stalls."""
    while (frame := receiver.receive(timeout=pages.TIMEOUT_MS / 1000)).state != "live":
        pass
    return JointTrajectories(Clip(receiver.rig, 30, frame.rotations[None], frame.root[None]))


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_video_of_one_avatar_drives_another(browser, avatar, tracker_directory, letter_video, is_mirrored):
    clip, path = letter_video
    settings = {"pages": PAGES | {TRACKER_URL_PREFIX: tracker_directory}, "tokens": Tokens(publish="secret")}
    sent_messages, request_methods, side = [], set(), 0 if is_mirrored else 1
    with (
        run_test_server({"second": avatar}, **settings) as server,
        Receiver(server.get_url("webcam"), avatar="second", token="secret") as receiver,
        pages.open_page(browser) as page,
    ):
        page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent_messages.append(text)))
        page.on("request", lambda request: request_methods.add(request.method))
        page.goto(pages.get_page_url(server, "/camera/?stream=webcam#token=secret"))
        page.get_by_label("Loop").check()
        page.get_by_label("Mirror").set_checked(is_mirrored)
        page.locator("[name=file]").set_input_files(path)
        expect(page.get_by_role("status")).to_have_text("publishing")
        expect(page.locator(f"[data-part={SIDES[side]}Hand]")).to_contain_text("tracked")
        actual = receive_pose(receiver)
    expected_wrist = JointTrajectories(clip).wrists[0, 1] * (-1 if is_mirrored else 1, 1, 1)
    assert actual.wrists[0, side] == pytest.approx(expected_wrist, abs=0.25)
    assert actual.wrists[0, 1 - side, 1] < -0.8
    tips, wrist = actual.fingers[0, side, :, -1], actual.hands[0, side, 0]
    _, index_reach, *other_reaches = np.linalg.norm(tips - wrist, axis=-1)
    assert index_reach > 0.85 > 0.65 > max(other_reaches)
    assert np.linalg.norm(tips[0] - tips[1]) > 0.6
    frame = next(message for message in map(json.loads, sent_messages) if "pose" in message)
    assert frame["face_points"].keys() == {*FACE_POINT_NAMES}
    assert max(map(len, sent_messages)) < 4000
    assert request_methods == {"GET"}


def test_missing_tracker_is_explained(browser, avatar):
    with run_test_server({"a": avatar}, pages=PAGES) as server, pages.open_page(browser) as page:
        page.goto(pages.get_page_url(server, "/camera/"))
        page.get_by_text("Start the camera").click()
        expect(page.get_by_role("alert")).to_contain_text("signcast install-camera")


def test_altered_tracker_is_not_installed(tracker_directory, tmp_path):
    package_directory = tracker_directory.copy(tmp_path / "package")
    (package_directory / "holistic.js").write_text("// Another version.")
    with pytest.raises(SigncastError, match=r"holistic\.js has the SHA-256"):
        copy_tracker_files(package_directory, tmp_path / "installed")
    assert not (tmp_path / "installed").exists()
