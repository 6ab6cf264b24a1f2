import json
from dataclasses import replace

import pytest

import signcast
from signcast.cli import main
from tests.support.rigs import convert_rig_convention, slice_clip

CONTROL_CHARACTER_NAME = "\x1b]0;title\x07\x9b2J\r\n\u202e<b>"


@pytest.fixture
def path(short, tmp_path):
    clip = convert_rig_convention(slice_clip(short, 0, 2), lambda bone: f"{CONTROL_CHARACTER_NAME}:{bone}")
    signcast.save(
        replace(clip, face={CONTROL_CHARACTER_NAME: clip.root[:, 0]}), path := tmp_path / "a.signcast"
    )
    return path


def is_printable(output):
    return all(line.isprintable() for line in output.split("\n"))


def test_control_characters_in_names_are_escaped(path, capsys):
    assert main(["inspect", str(path)]) == 0
    assert is_printable(output := capsys.readouterr().out)
    assert json.dumps(f"{CONTROL_CHARACTER_NAME}:hips") in output
    assert main(["inspect", str(path), "--json"]) == 0
    assert is_printable(output := capsys.readouterr().out)
    assert json.loads(output)["face_curves"] == [CONTROL_CHARACTER_NAME]


def test_control_characters_in_error_messages_are_escaped(path, capsys):
    signcast.save(signcast.load(path), path := path.with_suffix(".glb"))
    bone_map = {"signcast_map": 1, "bones": {"head": f"{CONTROL_CHARACTER_NAME}:leftHand"}}
    path.with_name("a.glb.map.json").write_text(json.dumps(bone_map), "utf-8")
    assert main(["inspect", str(path)]) == 1
    assert repr(f"{CONTROL_CHARACTER_NAME}:leftHand") in (output := capsys.readouterr().err)
    assert is_printable(output)
