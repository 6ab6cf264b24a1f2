import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from signcast import load, retarget, save
from signcast.cli import main
from tests.support.gltf_files import append_accessor, write_glb_file
from tests.support.rigs import add_skin, build_skinned_gltf, compute_max_angle_degrees, slice_clip

ROTATIONS = Rotation.from_rotvec(np.outer(np.linspace(0, 1, 25), [0, 1, 0])).as_quat()
WEIGHTS = np.linspace(0, 1, 61)


@pytest.fixture
def write_animations(avatar, tmp_path):
    """A function that writes a GLB with one channel for each (name, target, fps, values), and a prop node."""

    def write_file(*animations):
        contents, binary = build_skinned_gltf(add_skin(avatar), ["jawOpen"])
        contents["nodes"] += [{"name": "prop"}, {"name": "teeth", "mesh": 0}]
        for name, target, fps, values in animations:
            input_index, binary = append_accessor(contents, binary, np.arange(len(values)) / fps)
            output_index, binary = append_accessor(contents, binary, values)
            samplers, channels = (
                [{"input": input_index, "output": output_index}],
                [{"sampler": 0, "target": target}],
            )
            contents.setdefault("animations", []).append(
                {"name": name, "samplers": samplers, "channels": channels}
            )
        return write_glb_file(tmp_path / "a.glb", contents, binary)

    return write_file


@pytest.fixture
def targets(avatar):
    """Animation targets in the file that `write_animations` writes."""
    face = next(
        index for index, node in enumerate(build_skinned_gltf(add_skin(avatar))[0]["nodes"]) if "mesh" in node
    )
    return {
        "arm": {"node": avatar.bones["leftLowerArm"], "path": "rotation"},
        "face": {"node": face, "path": "weights"},
        "prop": {"node": face + 1, "path": "rotation"},
        "teeth": {"node": face + 2, "path": "weights"},
    }


def build_pointer_target(pointer):
    return {"path": "pointer", "extensions": {"KHR_animation_pointer": {"pointer": pointer}}}


@pytest.mark.parametrize("order", [1, -1], ids=["body first", "face first"])
def test_body_and_face_play_together_at_the_body_frame_rate(write_animations, targets, caplog, order):
    animations = [("body", targets["arm"], 24, ROTATIONS), ("face", targets["face"], 30, WEIGHTS)]
    clip = load(write_animations(*animations[::order]))
    assert (clip.fps, len(clip), caplog.messages) == (24, 49, [])
    assert compute_max_angle_degrees(clip.rotations[:25, clip.rig.bones["leftLowerArm"]], ROTATIONS) < 0.01
    np.testing.assert_allclose(clip.face["jawOpen"], np.linspace(0, 1, 49), atol=1e-5)


def test_zero_curve_does_not_override_a_morph_target_of_the_same_name(write_animations, targets):
    clip = load(
        write_animations(("face", targets["face"], 30, WEIGHTS), ("teeth", targets["teeth"], 30, 0 * WEIGHTS))
    )
    np.testing.assert_allclose(clip.face["jawOpen"], WEIGHTS, atol=1e-5)


def test_pointer_to_a_node_property_is_played(write_animations, targets):
    target = build_pointer_target(f"/nodes/{targets['arm']['node']}/rotation")
    clip = load(write_animations(("body", target, 24, ROTATIONS)))
    assert compute_max_angle_degrees(clip.rotations[:, clip.rig.bones["leftLowerArm"]], ROTATIONS) < 0.01


def test_one_warning_names_all_ignored_content(write_animations, targets, caplog):
    path = write_animations(
        ("wave", targets["arm"], 24, ROTATIONS),
        ("point", targets["arm"], 24, ROTATIONS),
        ("spin", targets["prop"], 24, ROTATIONS),
        ("fade", build_pointer_target("/materials/0/alphaCutoff"), 60, WEIGHTS),
    )
    load(path)
    ((logger_name, _, message),) = caplog.record_tuples
    assert logger_name == "signcast"
    assert message == (
        f"{path}: not played: other animations (select one with --animation): 'point'; "
        "unsupported animation targets: '/materials/0/alphaCutoff'; "
        "motion of nodes outside the skeleton: 'prop'"
    )


def test_written_motion_is_not_combined_with_the_avatar_animations(
    write_animations, targets, short, tmp_path
):
    avatar = load(write_animations(("yawn", targets["face"], 30, WEIGHTS))).rig
    save(retarget(slice_clip(short, 0, 10), avatar, "copy"), path := tmp_path / "sign.glb")
    clip = load(path)
    assert (len(clip), clip.face, clip.animation_names) == (10, {}, ["sign", "yawn"])
    assert load(path, animation="yawn").played_animation_names == ["yawn"]


def test_inspect_lists_all_animations(write_animations, targets, capsys):
    arm_curve = targets["arm"], 24, ROTATIONS
    path = write_animations(("wave", *arm_curve), ("", *arm_curve), ("face", targets["face"], 60, WEIGHTS))
    assert main(["inspect", str(path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["animations"] == ["wave", "animation1", "face"]
    assert report["played_animations"] == ["wave", "face"]
    assert main(["inspect", str(path)]) == 0
    assert '"wave", "animation1", "face"' in capsys.readouterr().out
