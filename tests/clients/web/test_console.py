"""The console, in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import signcast
from clients.web import PAGES
from engines.synthesis.lexicon import Lexicon
from realtime.runtime.auth import Tokens
from tests.support import pages
from tests.support.rigs import add_skin, encode_glb, encode_skinned_glb, slice_clip
from tests.support.servers import run_server_process, run_test_server, wait_until


@pytest.fixture
def page(browser):
    with pages.open_page(browser, 390, 560) as page:
        yield page


def find_fingertip_contact(clip):
    """Return the index of the frame in which two fingertips of different hands are nearest."""
    points = clip.rig.world_points(clip.rotations, clip.root)
    left, right = (
        np.array([value for name, value in points.items() if name.startswith(side) and name.endswith("Tip")])
        for side in ("left", "right")
    )
    return int(np.linalg.norm(left[:, None] - right, axis=-1).min(axis=(0, 1)).argmin())


def wait_for_contact_errors(page):
    """Return both panels' contact errors in mm. One script checks and reads them, since a reading expires."""
    script = """() => {
        const texts = [...document.querySelectorAll(".contact-error")].map((reading) => reading.innerText);
        return texts.length && texts.every((text) => /\\d mm/.test(text)) && texts.map(parseFloat);
    }"""
    return page.wait_for_function(script, polling=100).json_value()


def test_readings_favour_retargeting_and_fit_a_phone(page, signing, avatar):
    with (
        run_test_server({"<b>name</b>": avatar}, pages=PAGES) as server,
        pages.hold_pose(server, signing, find_fingertip_contact(signing)),
    ):
        page.goto(pages.get_page_url(server, "/"))
        retargeted_mm, copied_mm = wait_for_contact_errors(page)
        assert retargeted_mm < 15 < 30 < copied_mm
        expect(page.locator("#latency")).to_contain_text("ms")
        expect(page.locator("[name=avatar] option")).to_have_text("<b>name</b>")

        assert page.evaluate("document.documentElement.scrollWidth") == 390
        pixels = pages.capture_pixels(page)
        is_avatar = pixels[..., 0] > pixels[..., 2] + 20
        for view in page.locator(".body, .hands").all():
            x, y, width, height = map(round, view.bounding_box().values())
            assert is_avatar[y : y + height, x : x + width].mean() > 0.05
            if view.get_attribute("class") == "body":
                assert not (is_avatar[y : y + height, [x + 1, x + width - 2]].any() or is_avatar[y + 1].any())

        page.get_by_label("Style").select_option("proud")
        page.get_by_label("Strength").fill("0.5")
        pipelines = server.registry.streams["default"].group.avatars
        wait_until(lambda: sorted(pipeline.config.style.strength for pipeline in pipelines) == [0, 0, 0.5])


def test_glosses_complete_and_play_by_keyboard_at_the_speed_in_force(page, short, avatar, tmp_path):
    for name in ("HELLO", "HELP", "THANK YOU"):
        signcast.save(slice_clip(short, 0, 60), tmp_path / f"{name}.bvh")
    with run_test_server({"a": avatar}, pages=PAGES, lexicon=Lexicon(tmp_path)) as server:
        page.goto(pages.get_page_url(server, "/viewer/"))
        expect(page.get_by_role("button", name="Sign")).to_be_enabled()
        page.get_by_label("Glosses").focus()
        page.keyboard.type("<b>NOPE</b> he")
        expect(page.locator("#completions option")).to_have_text(["<b>NOPE</b> HELLO", "<b>NOPE</b> HELP"])
        page.keyboard.press("Enter")
        expect(page.locator("#signing-error")).to_contain_text("<b>NOPE</b>")
        page.get_by_label("Glosses").fill("thank you " * 40)
        expect(page.locator("#signing-error")).to_be_hidden()
        page.get_by_label("Caption").fill("<b>Thanks</b>")
        page.keyboard.press("Enter")
        expect(page.locator("#subtitles")).to_have_text("thank you<b>Thanks</b>")

        page.keyboard.press("Tab")
        page.keyboard.press("ArrowLeft")
        wait_until(lambda: server.registry.streams["default"].player.speed == 0.95)
        with signcast.Director(server.get_url()) as director:
            director.set_speed(0.5)
            expect(page.locator("#speed-text")).to_have_text("0.5\N{MULTIPLICATION SIGN}")
            expect(page.get_by_label("Speed")).to_have_value("0.5")
        page.get_by_role("button", name="Cancel").press("Enter")
        expect(page.locator("#subtitles")).to_have_text("")


def test_bad_files_are_named_and_leave_the_page_usable(page, short, avatar):
    box = encode_glb({"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"name": "box"}]})
    with run_test_server({"a": avatar}, pages=PAGES) as server, pages.hold_pose(server, short, 0, "news"):
        page.goto(pages.get_page_url(server, "/"))
        for name, data, cause in (
            ("<i>notes.txt", b"no model", "it is not a GLB, VRM or FBX file"),
            ("cut.fbx", b"Kaydara FBX Binary  \0\x1a\0", "it is a damaged or unsupported FBX file"),
            ("box.glb", box, ""),
        ):
            pages.drop_file(page, name, data)
            expect(page.locator("#file-error")).to_contain_text(f"{name} cannot be used: {cause}")
        expect(page.locator("#hint")).to_contain_text("Streams with a source: news.")
        page.get_by_label("Stream").fill("news")
        page.keyboard.press("Enter")
        expect(page.locator("#state")).to_have_text("live")
        expect(page.locator("#file-error")).to_be_hidden()
        expect(page.get_by_role("link", name="Open the stage")).to_have_attribute(
            "href", re.compile(r"/stage/\?stream=news$")
        )

        pages.drop_file(page, "mine.glb", encode_skinned_glb(add_skin(short.rig)))
        expect(page.locator("[name=avatar] :checked")).to_have_text("mine.glb")
        pages.wait_for_figure(page)
        pages.wait_for_frames(page)
        hips, wrist = pages.read_bone_positions(page, ["hips", "rightHand"])
        expected = short.rig.world_points(short.rotations[0], short.root[0])
        expected_distance = np.linalg.norm(expected["rightHand"] - expected["hips"])
        assert np.linalg.norm(wrist - hips) == pytest.approx(expected_distance, abs=0.005)


def test_each_connection_problem_is_distinct_and_clears(page, avatar):
    problem, sign = page.locator("#problem"), page.get_by_role("button", name="Sign")

    def enter_token(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    with run_test_server({"anna": avatar}, pages=PAGES, tokens=Tokens("publish", "watch")) as server:
        page.goto(pages.get_page_url(server, "/?avatar=ana"))
        expect(problem).to_have_text("This server requires a token.")
        enter_token("wrong")
        expect(problem).to_have_text("The token is wrong.")
        enter_token("watch")
        expect(problem).to_have_text("The server has no avatar “ana”.")
        page.locator("[name=avatar]").select_option("anna")
        expect(page.locator("#hint")).to_contain_text("This token can only watch")
        expect(problem).to_be_hidden()
        expect(sign).to_be_disabled()
        expect(page.get_by_label("Speed")).to_be_disabled()
        enter_token("publish")
        expect(sign).to_be_enabled()
        assert "publish" not in page.url
    expect(problem).to_contain_text("The server has stopped")
    expect(sign).to_be_disabled()
    with run_test_server({"anna": avatar}, port=server.port):
        expect(problem).to_be_hidden()
        expect(sign).to_be_enabled()


def test_demo_greets_on_the_generated_avatar_and_spells_typed_text(page):
    with run_server_process("--demo") as server:
        page.goto(pages.get_page_url(server, "/"))
        expect(page.locator("#caption")).to_have_text(re.compile("Hello!|Welcome to Signcast"))
        pages.wait_for_figure(page)
        assert "mouthSmileLeft" in page.evaluate("signcast.session.client.faceNames")
        page.get_by_label("Text to fingerspell").fill("Zoë Abernathy-Montgomery")
        page.keyboard.press("Enter")
        expect(page.locator("#subtitles")).to_have_text("fs-Zoë Abernathy-MontgomeryZoë Abernathy-Montgomery")
