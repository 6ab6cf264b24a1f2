"""`signcast compose` and `signcast.compose`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import signcast
from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import AVATAR, build_rig
from signcast.cli import main
from tests.support.rigs import build_gltf_nodes, convert_rig_convention, encode_glb, get_mixamo_name
from tests.support.sentences import get_clip, get_sign, move_clip

COMMAND = ["compose", "--lexicon", "signs", "--avatar", "avatar.glb"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, avatar):
    monkeypatch.chdir(tmp_path)
    Path("signs").mkdir()
    turned = move_clip(get_clip("HANDS-TOUCH"), 180, (1, 0.2, 0))
    signcast.save(convert_rig_convention(turned, get_mixamo_name, 100), "signs/meet.glb")
    signcast.save(signcast.retarget(get_clip("ONE-HAND"), build_rig(AVATAR)), "signs/you.bvh")
    Path("avatar.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(avatar)}))


@pytest.mark.parametrize("glosses", [["MEET", "YOU"], ["YOU", "MEET", "YOU"]])
def test_each_sign_equals_its_own_retargeting_in_any_order(glosses, avatar):
    sentence = signcast.compose(glosses, "signs", avatar)
    start = round(next(marker.time for marker in sentence.markers if marker.text == "MEET") * 60)
    sign, points = get_sign("HANDS-TOUCH"), JointTrajectories(sentence).points
    expected = JointTrajectories(signcast.retarget(get_clip("HANDS-TOUCH"), avatar)).points[
        sign.start : sign.end
    ]
    np.testing.assert_allclose(points[start : start + len(expected)], expected, atol=1e-3)
    assert np.ptp(points[:, [INDEX["hips"], INDEX["leftFoot"]]], axis=0).max() < 1e-6
    assert quat.length(np.diff(points[:, INDEX["rightHand"]], axis=0)).max() < 0.08


def test_recording_has_the_json_files_controls_caption_and_glosses(avatar):
    glosses, spans = (
        [{"gloss": "YOU", "place": "left"}, {"pause": 0.2}, "MEET"],
        [{"start": 2, "end": 2, "brows": 1}],
    )
    Path("in.json").write_text(
        json.dumps({"glosses": glosses, "spans": spans, "caption": "Nice"}), "utf-8-sig"
    )
    assert main([*COMMAND, "--utterance", "in.json", "--fps", "30", "-o", "out.signcast"]) == 0
    written = signcast.load("out.signcast")
    expected = signcast.compose(glosses, "signs", avatar, spans=spans, fps=30)
    assert [marker[1:] for marker in written.markers] == [
        ("caption", "Nice"),
        ("gloss", "YOU"),
        ("gloss", "MEET"),
    ]
    assert [written.face["browInnerUp"][round(marker.time * 30)] for marker in written.markers] == [0, 0, 1]
    np.testing.assert_allclose(
        JointTrajectories(written).points, JointTrajectories(expected).points, atol=1e-3
    )


def test_face_is_mapped_to_the_avatars_blend_shapes():
    avatar = build_rig(AVATAR)
    avatar.face_names = ("viseme_aa", "Brow_Drop_L", "Brow_Drop_R")
    clip = get_clip("ONE-HAND")
    signcast.save(replace(clip, face={"browDownLeft": np.full(len(clip), 0.5)}), "signs/why.signcast")
    face = signcast.compose([{"gloss": "WHY", "visemes": ["aa"]}], "signs", avatar).face
    assert {name: curve.max() for name, curve in face.items()} == {"viseme_aa": 1, "Brow_Drop_L": 0.5}


def test_unknown_gloss_is_refused_unless_it_may_be_spelled(capsys, caplog):
    assert main([*COMMAND, "YOU", "Ida", "-o", "out.signcast"]) == 1
    assert "the lexicon has no 'Ida'" in capsys.readouterr().err and not Path("out.signcast").exists()
    assert main([*COMMAND, "YOU", "Ida", "--spell-unknown", "--alphabet", "asl", "-o", "out.signcast"]) == 0
    assert "'Ida'" in caplog.text
    markers = signcast.load("out.signcast").markers
    assert "".join(marker.text for marker in markers if marker.kind == "letter").upper() == "IDA"


def test_bvh_output_warns_that_it_loses_the_grammar_of_the_face(caplog):
    assert main([*COMMAND, "YOU", "-o", "out.bvh"]) == 0
    assert "face" not in caplog.text
    Path("in.json").write_text('{"glosses": ["YOU"], "spans": [{"start": 0, "end": 0, "brows": 1}]}')
    assert main([*COMMAND, "--utterance", "in.json", "-o", "out.bvh"]) == 0
    assert "BVH stores no face curves" in caplog.text


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["YOU", "-o", "signs/meet.glb"], "would overwrite"),
        (["YOU", "-o", "avatar.glb"], "would overwrite"),
        (["YOU", "-o", "out.txt"], "can write only"),
        (["YOU", "--fps", "nan", "-o", "out.glb"], "fps must be from 10 to 120, not nan"),
    ],
)
def test_invalid_command_changes_no_file(arguments, message, capsys):
    contents = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main([*COMMAND, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == contents


@pytest.mark.parametrize(
    "glosses, message",
    [
        ([], "is empty"),
        ([{"gloss": "YOU", "repeat": 10, "speed": 0.1}] * 20, "the limit is 900 s"),
    ],
)
def test_empty_or_excessive_sentence_is_refused(glosses, message, avatar):
    with pytest.raises(signcast.MotionError, match=message):
        signcast.compose(glosses, "signs", avatar)


def test_style_sets_the_tempo_and_the_posture_from_the_first_frame(avatar):
    unstyled, weightless, elderly = (
        signcast.compose(["YOU", "MEET"], "signs", avatar, style=style, style_strength=strength)
        for style, strength in ((None, 1), ("elderly", 0), ("elderly", 1))
    )
    np.testing.assert_array_equal(weightless.rotations, unstyled.rotations)
    assert len(elderly) > 1.15 * len(unstyled)
    assert [marker.text for marker in elderly.markers] == [marker.text for marker in unstyled.markers]
    chests = [JointTrajectories(clip).rotations[[0, -1], INDEX["upperChest"]] for clip in (unstyled, elderly)]
    assert quat.compute_angle_degrees(*chests).min() > 8
    assert main([*COMMAND, "YOU", "MEET", "--style", "elderly", "-o", "out.signcast"]) == 0
    assert len(signcast.load("out.signcast")) == len(elderly)
    with pytest.raises(signcast.SigncastError, match="from 0 to 1, not 2"):
        signcast.compose(["YOU"], "signs", avatar, style="calm", style_strength=2)
