import json
from dataclasses import replace

import numpy as np
import pytest

from engines.motion import quaternion as quat
from engines.synthesis import lexicon_check
from signcast import save
from signcast.cli import main
from tests.support.letters import build_letter_take
from tests.support.rigs import slice_clip


def test_clean_lexicon_passes(tmp_path, capsys):
    for name in "AJZ":
        save(build_letter_take(name), tmp_path / f"{name}.bvh")
    save(build_letter_take("A"), tmp_path / "A.signcast")
    (tmp_path / "synonym.bvh").symlink_to("A.bvh")
    assert main(["lexicon", "check", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "4 glosses: 0 unreadable, 0 duplicate, 0 doubtful\n"


@pytest.mark.parametrize("min_clips_per_process", [32, 1])
def test_each_faulty_clip_is_named(tmp_path, capsys, monkeypatch, min_clips_per_process):
    monkeypatch.setattr(lexicon_check, "_MIN_CLIPS_PER_PROCESS", min_clips_per_process)
    take = build_letter_take("A")
    jumping, lying = take.rotations.copy(), take.rotations.copy()
    jumping[60], lying[:, 0] = take.rotations[0], quat.from_axis_angle(quat.X, np.pi / 2)
    clips = {
        "good.bvh": take,
        "good.glb": take,
        "same.bvh": take,
        "take (1).bvh": build_letter_take("B"),
        "J.bvh": build_letter_take("I"),
        "still.bvh": slice_clip(take, 0, 10),
        "jump.bvh": replace(take, rotations=jumping),
        "lying.bvh": replace(take, rotations=lying),
        "slow.bvh": replace(build_letter_take("C"), fps=5),
    }
    for name, clip in clips.items():
        save(clip, tmp_path / name)
    (tmp_path / "broken.fbx").write_text("not a clip")
    (tmp_path / "link.bvh").symlink_to("missing.bvh")
    assert main(["lexicon", "check", str(tmp_path), "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)["findings"]
    expected = {
        "J.bvh": ("doubtful", "no path"),
        "broken.fbx": ("unreadable", "FBX"),
        "good.glb": ("duplicate", "good.bvh"),
        "jump.bvh": ("doubtful", "a wrist jumps"),
        "link.bvh": ("unreadable", "target does not exist"),
        "lying.bvh": ("doubtful", "tilts 90 degrees"),
        "same.bvh": ("doubtful", "duplicates that of"),
        "slow.bvh": ("doubtful", "long for one sign"),
        "still.bvh": ("doubtful", "nothing moves"),
        "take (1).bvh": ("doubtful", "accidental file name"),
    }
    assert [finding["path"] for finding in findings] == [str(tmp_path / name) for name in expected]
    for finding, (kind, text) in zip(findings, expected.values(), strict=True):
        assert finding["kind"] == kind and text in finding["message"]


def test_file_name_cannot_send_escape_codes(tmp_path, capsys):
    (tmp_path / "\x1b[2J.bvh").touch()
    assert main(["lexicon", "check", str(tmp_path)]) == 1
    assert "\\x1b[2J.bvh" in (output := capsys.readouterr().out) and "\x1b" not in output


def test_missing_directory_is_reported(tmp_path, capsys):
    assert main(["lexicon", "check", str(tmp_path / "none")]) == 1
    assert "no such directory" in capsys.readouterr().err
