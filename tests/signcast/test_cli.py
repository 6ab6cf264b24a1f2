import json
import re
import socket
import subprocess
import sys
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import signcast
from engines.evaluation.metrics import JointTrajectories
from engines.motion.rig import build_rig_from_points
from signcast.cli import main
from tests.support.rigs import build_gltf_nodes, encode_glb, slice_clip
from tests.support.servers import open_udp_listener, receive_live_frames, run_test_server

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, short, avatar):
    monkeypatch.chdir(tmp_path)
    signcast.save(slice_clip(short, 0, 20), "one.bvh")
    signcast.save(slice_clip(short, 20, 30), "two.bvh")
    Path("bad.bvh").write_text(Path("one.bvh").read_text()[:-300])
    Path("avatar.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(avatar)}))


def test_retarget_output_matches_the_python_api(avatar):
    assert main(["retarget", "one.bvh", "--avatar", "avatar.glb", "-o", "out.bvh"]) == 0
    written = signcast.load("out.bvh")
    assert set(avatar.names) <= set(written.rig.names)
    expected = signcast.retarget(signcast.load("one.bvh"), avatar)
    np.testing.assert_allclose(
        JointTrajectories(written).points, JointTrajectories(expected).points, atol=1e-4
    )


def test_retarget_writes_several_clips_to_a_directory():
    assert (
        main(["retarget", "one.bvh", "two.bvh", "--avatar", "avatar.glb", "-o", "a/b", "--method", "copy"])
        == 0
    )
    assert {path.name: len(signcast.load(path)) for path in Path("a/b").iterdir()} == {
        "one.bvh": 20,
        "two.bvh": 10,
    }


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_retarget_continues_after_an_invalid_file(capsys, jobs):
    Path("in/day 2").mkdir(parents=True)
    for name, directory in (
        ("one.bvh", "in"),
        ("bad.bvh", "in"),
        ("two.bvh", "in/day 2"),
        ("avatar.glb", "in"),
    ):
        Path(name).rename(Path(directory, name))
    assert (
        main(["retarget", "in", "--avatar", "in/avatar.glb", "-o", "out", "--format", "glb", "--jobs", jobs])
        == 1
    )
    assert re.search(r"1 of 3 clips failed:\n  in.bad.bvh: line", capsys.readouterr().err)
    written = {path.as_posix(): len(signcast.load(path)) for path in Path("out").rglob("*.*")}
    assert written == {"out/one.glb": 20, "out/day 2/two.glb": 10}


def test_saved_bone_map_can_be_edited_and_loaded(capsys):
    def inspect_bones(*options):
        capsys.readouterr()
        assert main(["inspect", "avatar.glb", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["bones"]

    detected_bones = inspect_bones("--save-map", "mine.json")
    assert inspect_bones("--map", "mine.json") == detected_bones
    saved = json.loads(Path("mine.json").read_text())
    saved["bones"] |= {"chest": None, "spine": "spine_02"}
    Path("mine.json").write_text(json.dumps(saved), encoding="utf-8-sig")
    assert inspect_bones("--map", "mine.json") == {
        bone: name for bone, name in saved["bones"].items() if name
    }
    Path("mine.json").rename("avatar.glb.map.json")
    assert inspect_bones()["spine"] == "spine_02"
    Path("avatar.glb.map.json").write_text('{"signcast_map": 1, "bones": {"head": "haed"}}')
    assert main(["inspect", "avatar.glb"]) == 1
    assert "'haed' as head, but no joints have that name" in capsys.readouterr().err


def test_inspect_draws_the_rig_and_lists_its_limitations(capsys, avatar):
    points = avatar.normalized.world_points(avatar.normalized.rest_rotations, avatar.normalized.standing_root)
    incomplete = build_rig_from_points(
        {point: points[point] for point in points if "IndexDistal" not in point and "Ring" not in point}
    )
    signcast.save(signcast.Clip.empty(incomplete), "incomplete.glb")
    assert main(["inspect", "incomplete.glb", "--picture", "rig.png"]) == 0
    output = capsys.readouterr().out
    assert "C, O, E and S look alike: left index, right index." in output
    assert "are lost: left ring, right ring." in output
    assert "no blend shapes" in output
    assert len(Image.open("rig.png").getcolors(2**24)) > 500


def test_send_includes_face_curves(short, avatar):
    signcast.save(replace(slice_clip(short, 0, 10), face={"aa": np.linspace(0, 0.9, 10)}), "face.vrma")
    with run_test_server({"avatar": avatar}) as server, signcast.Receiver(server.get_url()) as receiver:
        assert main(["send", "face.vrma", "--url", server.get_url()]) == 0
        names, weights, _ = receive_live_frames(receiver, 9 / 60)[-1].face
    assert (names, weights[0]) == (("aa",), pytest.approx(0.9))


def test_inspect_prints_json_and_text(capsys):
    assert main(["inspect", "avatar.glb", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["bones"]["leftThumbMetacarpal"], summary["up"], summary["frames"]) == (
        "thumb_01_l",
        "+Y",
        0,
    )
    assert main(["inspect", "one.bvh"]) == 0
    assert re.search(r"frames +20\n", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("retarget bad.bvh --avatar avatar.glb -o out.bvh", "bad.bvh: line"),
        ("retarget . --avatar avatar.glb -o .", "overwrite an input"),
        ("inspect one.bvh --save-map one.bvh", "overwrite an input"),
        ("inspect one.bvh --map two.bvh", "two.bvh: not a version 1 bone map"),
        ("retarget none.bvh --avatar avatar.glb -o out.bvh", "none.bvh: No such file"),
        ("retarget avatar.glb --avatar one.bvh -o out.bvh", "avatar.glb: no frames"),
        ("retarget one.bvh --avatar avatar.glb -o out.fbx", "out.fbx: can write only"),
        ("retarget one.bvh --avatar avatar.glb -o ./one.bvh", "overwrite an input"),
        ("retarget one.bvh two.bvh --avatar avatar.glb -o .", "overwrite an input"),
        ("retarget one.bvh other/One.bvh --avatar avatar.glb -o out", "would both be written"),
        ("send one.bvh --url ftp://127.0.0.1", "expected ws://"),
    ],
)
def test_invalid_input_is_reported_and_changes_no_file(capsys, command, expected_message):
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(command.split()) == 1
    assert expected_message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [("--vmc-out=39539", "expected HOST:PORT"), ("--vmc-in=39539,strem=a", "expected stream=NAME")],
)
def test_invalid_vmc_endpoint_is_reported(capsys, option, expected_message):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", option])
    assert expected_message in capsys.readouterr().err


def test_port_in_use_and_connection_refused_are_reported(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        assert main(["serve", "--port", str(port)]) == 1
    assert main(["send", "one.bvh", "--url", f"ws://127.0.0.1:{port}/streams/a"]) == 1
    assert re.search(
        f"cannot listen on 127.0.0.1:{port}.*\n.*no server is listening", capsys.readouterr().err
    )


def test_run_server_serves_without_torch_and_stops_cleanly():
    Path("torch.py").write_text("raise ImportError('the server must not need torch')")
    with open_udp_listener() as listener:
        vmc_output = f"127.0.0.1:{listener.getsockname()[1]},stream=s,rig=avatar"
        command = ["--port", "0", "--avatar", "avatar.glb", "--vmc-in", "0,stream=s", "--vmc-out", vmc_output]
        program = f"import runpy; runpy.run_path({str(CHECKOUT / 'run_server.py')!r}, run_name='__main__')"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", program, *command], **pipes) as server:
            try:
                output = "".join(takewhile(str.strip, server.stdout))
                url, port = re.search(r"(ws://\S+/)default.*UDP port (\d+)", output, re.S).groups()
                with signcast.Receiver(url + "s", "avatar") as receiver:
                    assert main(["send", "one.bvh", "two.bvh", "--url", f"vmc://127.0.0.1:{port}"]) == 0
                    assert len(receive_live_frames(receiver, 29 / 60)) == 30
                assert any(b"/VMC/Ext/T" in listener.recv(2048) for _ in range(10))
            finally:
                server.terminate()
            assert [line.split()[2] for line in server.stderr] == ["INFO"]
            assert server.wait(10) == 0
