from dataclasses import replace

import numpy as np
import pytest

from engines.motion.surface import NAMED_SURFACE_POINTS, SurfaceProportions, estimate_surface
from engines.motion.surface_fit import find_nearest_samples
from engines.procedural.bodies import SIGNER, build_rig
from signcast import Clip, Rig, RigError, load
from tests.fuzzing.samples import MINIMAL_RIG, add_minimal_skin
from tests.support.rigs import add_skin, convert_rig_convention, encode_skinned_glb

CARTOON = SurfaceProportions(head=(2.2, 1.9, 2.0), depths=(1.6, 1.8, 1.3))


@pytest.mark.parametrize("proportions", [SurfaceProportions(), CARTOON])
def test_fitted_surface_approximates_mesh_distance(proportions):
    rig = add_skin(build_rig(SIGNER), proportions)
    samples, normals, _ = rig.skin.sample(20_000)
    front_indices = np.flatnonzero((normals[:, 2] > 0.3) & (samples[:, 1] > 0.1))[::9]
    probes = samples[front_indices] + normals[front_indices] * 0.03
    errors = rig.surface.compute_distances(probes) - find_nearest_samples(probes, samples)[1]
    assert np.median(np.abs(errors)) < 0.002 * rig.skin.height


def test_fitted_head_points_match_stylised_mesh():
    rig = add_skin(build_rig(SIGNER), CARTOON)
    expected, estimated = estimate_surface(rig.body, CARTOON), estimate_surface(rig.body)
    # The mesh has no ear, so that error depends on the samples: 0.35 to 0.53 of the estimate's.
    for name, max_error_ratio in {"chin": 0.25, "forehead": 0.25, "ear": 0.65}.items():
        index = NAMED_SURFACE_POINTS[name]
        fitted_error, estimated_error = (
            np.linalg.norm(s.points[index] - expected.points[index]) for s in (rig.surface, estimated)
        )
        assert fitted_error < max_error_ratio * estimated_error


def test_fitted_surface_is_invariant_to_units_and_axes(tmp_path):
    rig = add_skin(build_rig(SIGNER), CARTOON)
    converted_rig = convert_rig_convention(
        Clip.empty(rig), scale=100, space=(np.pi / 2, 0, 0), axes_seed=3
    ).rig
    converted_rig.mesh = replace(rig.mesh, vertices=rig.mesh.vertices[:, [0, 2, 1]] * [100, -100, 100])
    (tmp_path / "a.glb").write_bytes(encode_skinned_glb(converted_rig))
    np.testing.assert_allclose(
        load(tmp_path / "a.glb").rig.surface.points / 100, rig.surface.points, atol=1e-4
    )


def test_wearing_scales_skin_to_target_rig():
    skin_source = add_skin(build_rig(SIGNER), CARTOON)
    target_rig = convert_rig_convention(Clip.empty(build_rig(SIGNER)), scale=100).rig
    np.testing.assert_allclose(
        target_rig.wearing(skin_source).surface.points, skin_source.surface.points * 100, atol=1e-6
    )
    assert target_rig.skin is None
    assert skin_source.wearing(add_skin(target_rig)) is skin_source


def build_rig_with_mesh(**changes):
    return Rig(
        MINIMAL_RIG.names,
        MINIMAL_RIG.parents,
        MINIMAL_RIG.offsets,
        mesh=replace(add_minimal_skin(MINIMAL_RIG).mesh, **changes),
    )


def test_surface_is_finite_when_head_top_is_foremost_point():
    vertices = add_minimal_skin(MINIMAL_RIG).mesh.vertices
    vertices[4, 2] = 1
    assert np.isfinite(build_rig_with_mesh(vertices=vertices).surface.points).all()


def test_near_zero_skin_height_raises():
    with pytest.raises(RigError, match="far too small"):
        build_rig_with_mesh(height=5e-324)
