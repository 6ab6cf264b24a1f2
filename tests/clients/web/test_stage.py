"""The stage, in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import signcast
from clients.web import PAGES
from engines.motion import quaternion as quat
from engines.motion.surface import SurfaceProportions
from engines.procedural.bodies import AVATAR, build_rig
from realtime.runtime.auth import Tokens
from signcast import Receiver
from tests.support import pages
from tests.support.fbx_files import build_document, build_skinned_records, encode_binary_fbx
from tests.support.rigs import (
    add_skin,
    build_skinned_gltf,
    convert_rig_convention,
    encode_glb,
    encode_skinned_glb,
)
from tests.support.servers import run_test_server

REAL_RIGS = ["valid/Asian_F_1_Casual.glb", "vrm/cool_loops.vrm", "rocketbox/Female_Adult_01.fbx"]


@pytest.fixture
def page(browser):
    with pages.open_page(browser) as page:
        yield page


def load_rig(path, data):
    path.write_bytes(data)
    return signcast.load(path).rig


def generate_rig(kind, avatar, directory):
    """Return `avatar` as loaded from a generated file of `kind`, or with no file for "skeleton"."""
    z_up = convert_rig_convention(
        signcast.Clip.empty(build_rig(AVATAR)), scale=100, space=(np.pi / 2, 0, 0)
    ).rig
    if kind == "skeleton":
        return z_up
    if kind == "fbx":
        objects, connections = build_skinned_records(add_skin(z_up))
        objects.append(("Model", [999, "Body\0\1Model", "Mesh"]))
        connections += [("C", ["OO", 999, 0]), ("C", ["OO", 1000, 999])]
        footer = bytes(176)
        return load_rig(
            directory / "avatar.fbx", encode_binary_fbx(build_document(objects, connections)) + footer
        )
    contents, binary = build_skinned_gltf(add_skin(avatar))
    bones = {bone: {"node": joint} for bone, joint in avatar.bones.items()}
    meta = {"name": "test", "authors": ["test"], "licenseUrl": "https://vrm.dev/licenses/1.0/"}
    vrm = {"specVersion": "1.0", "meta": meta, "humanoid": {"humanBones": bones}}
    contents |= {"extensionsUsed": ["VRMC_vrm"], "extensions": {"VRMC_vrm": vrm}}
    return load_rig(directory / "avatar.vrm", encode_glb(contents, binary))


@pytest.mark.parametrize("kind", ["skeleton", "vrm", "fbx", *REAL_RIGS])
def test_drawn_bones_match_the_servers_output(kind, page, short, avatar, tmp_path, request):
    if kind in REAL_RIGS:
        rig = signcast.load(request.getfixturevalue("data") / "rigs" / kind).rig
    else:
        rig = generate_rig(kind, avatar, tmp_path)
    with (
        run_test_server({"other": avatar, "é #1": rig}, pages=PAGES) as server,
        pages.hold_pose(server, short, 40, "news"),
        Receiver(server.get_url("news"), avatar="é #1") as receiver,
    ):
        query = "stream=news&avatar=%C3%A9+%231&anchor=false&background=transparent"
        page.goto(pages.get_page_url(server, f"/stage/?{query}"))
        pages.wait_for_figure(page)
        frame = [receiver.receive(10) for _ in range(30)][-1]
        pages.wait_for_frames(page)
        expected = rig.world_points(frame.rotations, frame.root)
        errors = pages.read_bone_positions(page, rig.bones) - [expected[bone] for bone in rig.bones]
        assert np.abs(errors).max() * rig.metres_per_unit < 0.001
        alpha = pages.capture_pixels(page)[..., 3]
    assert 0.04 < (alpha > 0).mean() < 0.5
    assert not alpha[0].any() and alpha[:40].any() and alpha[-1].any()  # Upright, from the head to the legs.


def test_ktx2_avatar_with_a_large_head_and_raised_hands_is_in_view(page, tmp_path):
    rig = add_skin(build_rig(AVATAR), SurfaceProportions(head=(2.5, 2.5, 2.5)))
    rotations = np.tile(rig.rest_rotations, (1, 1, 1))
    rotations[0, rig.bones["leftUpperArm"]] = quat.from_axis_angle(quat.Z, 1.2)
    clip = signcast.Clip(rig, 60, rotations, rig.standing_root[None])
    avatars = {"a": load_rig(tmp_path / "a.glb", pages.encode_ktx2_glb(rig, (255, 0, 0)))}
    with run_test_server(avatars, pages=PAGES) as server, pages.hold_pose(server, clip, 0):
        page.goto(pages.get_page_url(server, "/stage?background=00ff00"))
        pages.wait_for_figure(page)
        for width, height in ((320, 180), (195, 422)):
            page.set_viewport_size({"width": width, "height": height})
            pages.wait_for_frames(page)
            pixels = pages.capture_pixels(page)
            is_avatar = pixels[..., 0] > pixels[..., 1] + 60  # Only the KTX2 texture is red.
            assert pixels[0, 0].tolist() == [0, 255, 0, 255]
            assert is_avatar.mean() > 0.03
            assert not (is_avatar[0].any() or is_avatar[:, 0].any() or is_avatar[:, -1].any())


def test_long_caption_stays_text_and_below_resting_hands(page, short, avatar):
    caption = "<b>Take two pills</b> " * 12
    with (
        run_test_server({"a": avatar}, pages=PAGES) as server,
        signcast.Director(server.get_url(), short.rig) as director,
    ):
        page.goto(pages.get_page_url(server, "/stage/"))
        rest_pose = signcast.compose(["fs-A"], None, short.rig, alphabet="asl")
        still = replace(
            rest_pose,
            fps=10,
            rotations=rest_pose.rotations[[0] * 1100],
            root=rest_pose.root[[0] * 1100],
            face={},
            markers=[],
        )
        director.play(still, caption=caption)
        expect(page.locator("#caption")).to_have_text(caption)
        pages.wait_for_figure(page)
        pages.wait_for_frames(page)
        fingertip_y = page.evaluate(
            "120 * (1 - signcast.session.figure.getPosition('leftMiddleDistal').project(signcast.camera).y)"
        )
        box = page.locator("#caption").bounding_box()
        assert 60 < fingertip_y < box["y"] and box["y"] + box["height"] <= 240
        director.cancel()
        expect(page.locator("#caption")).to_have_text("")


def test_stage_survives_restarts_and_shows_a_replaced_avatar(page, short, avatar, tmp_path):
    downloads = []
    page.on("response", lambda response: "/avatars/" in response.url and downloads.append(response.status))
    replacement = load_rig(tmp_path / "a.glb", encode_skinned_glb(add_skin(short.rig)))
    with run_test_server({"a": avatar}, pages=PAGES) as server:
        page.goto(pages.get_page_url(server, "/stage/"))
        pages.wait_for_script(page, "window.signcast?.session.figure")
    for rig in (avatar, replacement):
        expect(page.locator("#notice")).to_contain_text("The server has stopped")
        with (
            page.expect_response("**/avatars/a"),
            run_test_server({"a": rig}, port=server.port) as server,
            pages.hold_pose(server, short, 0),
        ):
            pages.wait_for_script(
                page, f"signcast.session.figure?.pose.skeleton[0].name === {rig.names[0]!r}"
            )
            expect(page.locator("#notice")).to_be_hidden()
            pages.wait_for_figure(page)
    assert downloads == [200, 304, 200]


def test_token_is_requested_checked_and_read_from_the_fragment(page, short, avatar):
    with (
        run_test_server({"a": avatar}, pages=PAGES, tokens=Tokens("publish", "w+tch/é=")) as server,
        pages.hold_pose(server, short, 0, token="publish"),
    ):
        page.goto(pages.get_page_url(server, "/stage/"))
        expect(page.locator("#notice")).to_contain_text("requires a token")
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("The token is wrong")
        page.goto(pages.get_page_url(server, "/stage/#token=w+tch/é="))
        pages.wait_for_figure(page)
        expect(page.locator("#notice")).to_be_hidden()
        assert "#" not in page.url


def test_unknown_names_link_to_the_known_ones(page, short, avatar):
    with (
        run_test_server({"<i>anna": avatar}, pages=PAGES) as server,
        pages.hold_pose(server, short, 0, "news"),
    ):
        page.goto(pages.get_page_url(server, "/stage/?avatar=ana&stream=a+b"))
        expect(page.locator("#notice")).to_contain_text("“a b” is not a stream name")
        page.get_by_role("link", name="Show news").click()
        expect(page.locator("#notice")).to_contain_text("no avatar “ana”")
        page.get_by_role("link", name="Show <i>anna").click()
        pages.wait_for_figure(page)
        page.goto(pages.get_page_url(server, "/stage/?stream=nwes"))
        pages.wait_for_script(page, "window.signcast?.session.client.state === 'waiting'")
        pages.wait_for_frames(page)
        expect(page.locator("#notice")).to_be_hidden()
        page.keyboard.press("Tab")
        expect(page.locator("#notice")).to_contain_text("Nothing has played on the stream “nwes”")
        expect(page.get_by_role("link", name="Show news")).to_be_visible()


def test_download_is_retried_after_a_proxy_error_and_background_is_only_a_colour(page, avatar):
    with run_test_server({"a": avatar}, pages=PAGES) as server:
        page.route("**/avatars/*", lambda route: route.fulfill(status=503, body="No server"), times=1)
        page.goto(pages.get_page_url(server, "/stage/?background=linear-gradient(red,blue)+var(--none,)"))
        expect(page.locator("#notice-text")).to_contain_text("No server")
        pages.wait_for_figure(page)
        assert page.evaluate("getComputedStyle(document.body).backgroundImage") == "none"
