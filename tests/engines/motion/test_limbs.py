import numpy as np
import pytest

from engines.motion.limbs import AVERAGE_LIMBS, FINGER_SITES, SPHERE_SITES
from engines.procedural.bodies import SIGNER, build_rig
from signcast import Clip, Rig, load
from tests.support.rigs import add_skin, convert_rig_convention, encode_skinned_glb, thicken_fingers

MIDDLE_PHALANGES = [index for index, site in enumerate(FINGER_SITES) if site.fraction == 0.5]


@pytest.mark.parametrize("radius", [0.03, 0.09])
def test_finger_radii_are_measured_on_the_mesh(radius):
    radii = thicken_fingers(build_rig(SIGNER), radius).limbs.sphere_radii[MIDDLE_PHALANGES]
    assert radii == pytest.approx(radius, rel=0.2)


def test_limbs_are_invariant_to_units_and_axes(tmp_path):
    rig = add_skin(build_rig(SIGNER))
    (tmp_path / "rig.glb").write_bytes(encode_skinned_glb(rig))
    converted = convert_rig_convention(Clip.empty(rig), scale=100, axes_seed=3).rig
    for other in (load(tmp_path / "rig.glb").rig, add_skin(converted)):
        np.testing.assert_allclose(other.limbs.sphere_radii, rig.limbs.sphere_radii, atol=0.015)
        np.testing.assert_allclose(other.limbs.thigh_extents, rig.limbs.thigh_extents, atol=0.01)


def test_parts_without_a_mesh_are_average():
    skinned = add_skin(build_rig(SIGNER))
    trunk_only = Rig(skinned.names, skinned.parents, skinned.offsets, mesh=skinned.bind_skin(skinned.skin))
    assert build_rig(SIGNER).limbs is AVERAGE_LIMBS
    assert [*trunk_only.limbs.sphere_radii] == [site.average_radius for site in SPHERE_SITES]


def test_limbs_outlive_the_mesh_and_are_lent_with_the_skin():
    rig = thicken_fingers(build_rig(SIGNER), 0.09)
    for other in (rig.copy_for_streaming(), rig.normalized, build_rig(SIGNER).wearing(rig)):
        assert other.mesh is None
        np.testing.assert_array_equal(other.limbs.sphere_radii, rig.limbs.sphere_radii)
