"""Runs the documentation's examples verbatim."""

import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

import signcast
from engines.synthesis.lexicon import Lexicon
from signcast import cli
from tests.support import mock_devices as devices
from tests.support.rigs import slice_clip
from tests.support.servers import open_udp_listener, run_test_server

DOCS = Path(__file__).parents[1] / "docs"


def read_example(page, language, server):
    code = re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)[1]
    return code.replace(":8765", f":{server.port}")


PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_resolve(page):
    text = page.read_text("utf-8")
    for block in re.findall(r"```sh\n(.*?)```", text, re.S):
        for line in re.findall(r"^signcast (.*?)[ &]*$", block.replace("\\\n", ""), re.M):
            assert cli.build_parser().parse_args(shlex.split(line, comments=True)).command
    for link in re.findall(r"\]\((?!http)([^)]+)\)", text):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ], link


def test_python_and_style_examples_run(short, avatar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("sign.bvh", "grandmother.bvh"):
        signcast.save(short, name)
    signcast.save(signcast.retarget(short, avatar), "avatar.glb")
    with run_test_server({"anna": avatar}) as server:
        exec(read_example("style.md", "python", server), {})
        for code in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text("utf-8"), re.S):
            exec(code.replace(":8765", f":{server.port}"), namespace := {})
    assert len(signcast.load("result.glb")) == len(short)
    assert len(namespace["frame"].rotations) == len(avatar)


def test_synthesis_example_plays_its_glosses(short, avatar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("sign", "hello", "bye"):
        signcast.save(slice_clip(short, 0, 20), f"{name}.bvh")
    with (
        run_test_server({"anna": avatar}, lexicon=Lexicon(tmp_path)) as server,
        signcast.Receiver(server.get_url()) as receiver,
    ):
        exec(read_example("synthesis.md", "python", server), {})
        texts = []
        while "2" not in texts:
            texts += [marker.text for marker in receiver.receive(5).markers]
    assert texts[:4] == ["1", "Hello, and goodbye", "HELLO", "BYE"]


def test_relay_example_prompts_and_forwards_the_face(short, avatar, tmp_path):
    with (
        run_test_server({"anna": avatar}) as server,
        signcast.Receiver(server.get_url()) as receiver,
        open_udp_listener() as sender,
    ):
        command = (
            read_example("relay.md", "sh", server)
            .replace("rokoko", "rokoko,port=0")
            .replace("=80", "=80,port=0")
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            [sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, text=True, **pipes
        ) as relay:
            try:
                suit_port, phone_port = (int(relay.stdout.readline().split()[-1]) for _ in range(2))
                assert "Press Enter" in relay.stdout.readline()
                print(file=relay.stdin, flush=True)
                for frame, (datagram,) in enumerate(list(devices.encode_rokoko_frames(short))):
                    sender.sendto(datagram, ("127.0.0.1", suit_port))
                    sender.sendto(
                        devices.encode_live_link_face(frame, {"jawOpen": 0.5}), ("127.0.0.1", phone_port)
                    )
                    time.sleep(1 / 60)
                assert relay.stdout.readline().startswith("1/11: Stand straight")
                face = next(
                    frame.face for frame in iter(lambda: receiver.receive(5), None) if frame.face.names
                )
                assert face.weights[face.names.index("jawOpen")] == 0.5
            finally:
                relay.terminate()
            assert relay.wait(10) == 0
