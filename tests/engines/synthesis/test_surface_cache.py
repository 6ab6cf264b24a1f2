import numpy as np

from engines.face.mesh import FaceMesh
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.synthesis.surface_cache import reuse_fitted_surface
from signcast import load
from tests.support.faces import build_face_mesh, write_face_glb
from tests.support.rigs import add_skin, encode_skinned_glb


def test_surface_is_shared_only_by_rigs_with_the_same_skin(tmp_path):
    rigs = []
    for proportions in (SIGNER, AVATAR, SIGNER):
        (tmp_path / "rig.glb").write_bytes(encode_skinned_glb(add_skin(build_rig(proportions))))
        rigs.append(load(tmp_path / "rig.glb").rig)
        reuse_fitted_surface(rigs[-1])
    assert rigs[0].surface is rigs[2].surface is not rigs[1].surface


def test_surface_is_shared_only_by_rigs_with_the_same_blend_shapes(tmp_path):
    face, rigs = build_face_mesh(spacing_mm=5), []
    shapes_without_jaw = {name: shape for name, shape in face.shapes.items() if name.startswith("eye")}
    for shapes in (face.shapes, shapes_without_jaw, face.shapes):
        mesh = FaceMesh(face.vertices, face.triangles, shapes)
        path = write_face_glb(tmp_path / "rig.glb", build_rig(SIGNER), mesh)
        rigs.append(load(path).rig)
        reuse_fitted_surface(rigs[-1])
        np.testing.assert_allclose(rigs[-1].surface.points, load(path).rig.surface.points, atol=1e-6)
    assert np.abs(rigs[0].surface.points - rigs[1].surface.points).max() > 1e-3
    assert rigs[0].surface is rigs[2].surface
