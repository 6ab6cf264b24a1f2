import pytest

from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from signcast import Clip, load, save
from tests.support.fbx_files import build_document, build_skeleton_records, encode_binary_fbx
from tests.support.rigs import build_gltf_nodes, convert_rig_convention, encode_glb


def build_scaled_clip(scale, proportions=SIGNER):
    return convert_rig_convention(Clip.empty(build_rig(proportions)), scale=scale)


@pytest.mark.parametrize("proportions", [SIGNER, AVATAR], ids=["signer", "avatar"])
@pytest.mark.parametrize("unit", [1, 0.3048, 0.1, 0.0254 / 0.45, 0.0254, 0.01, 0.001])
def test_bvh_unit_is_inferred(unit, proportions, tmp_path):
    save(build_scaled_clip(1 / unit, proportions), tmp_path / "a.bvh")
    rig = load(tmp_path / "a.bvh").rig
    assert rig.metres_per_unit == pytest.approx(unit)
    assert rig.normalized.body.arm_length == pytest.approx(proportions.arm, abs=1e-4)


@pytest.mark.parametrize(("scale", "expected"), [(0.4, 1), (3.5, 1), (100, 0.01), (39.37, 0.0254)])
def test_gltf_is_in_metres_unless_implausible(scale, expected, tmp_path):
    (tmp_path / "a.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(build_scaled_clip(scale).rig)}))
    rig = load(tmp_path / "a.glb").rig
    assert (rig.metres_per_unit, rig.normalized.metres_per_unit) == (expected, 1)


@pytest.mark.parametrize(("unit_scale_factor", "expected"), [(1.0, 0.01), (2.54, 0.0254), (100.0, 0.0254)])
def test_fbx_declared_unit_is_used_unless_implausible(unit_scale_factor, expected, tmp_path):
    row = ("P", ["UnitScaleFactor", "double", "Number", "", unit_scale_factor])
    records = build_document(*build_skeleton_records(build_scaled_clip(39.37).rig))
    settings = ("GlobalSettings", [], ("Properties70", [], row))
    (tmp_path / "a.fbx").write_bytes(encode_binary_fbx([settings, *records]))
    assert load(tmp_path / "a.fbx").rig.metres_per_unit == pytest.approx(expected)
