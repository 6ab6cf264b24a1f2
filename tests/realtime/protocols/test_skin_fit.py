import msgspec
import numpy as np
import pytest

from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from realtime.protocols import messages
from signcast import RigError
from tests.support.rigs import thicken_fingers


def send_rig(rig, edit=lambda fit: None):
    skin = messages.to_skin(rig)
    edit(skin.fit)
    return messages.to_rig(
        messages.to_skeleton(rig), msgspec.json.decode(msgspec.json.encode(skin), type=type(skin))
    )


@pytest.fixture(scope="module")
def rig():
    """A skeleton with the skin of another body, which a second fit would place differently."""
    return build_rig(SIGNER).wearing(thicken_fingers(build_rig(AVATAR), 0.08))


def test_server_gets_the_clients_surface_and_limbs(rig):
    received = send_rig(rig)
    np.testing.assert_allclose(received.surface.points, rig.surface.points, atol=1e-9)
    np.testing.assert_allclose(received.limbs.sphere_radii, rig.limbs.sphere_radii)
    np.testing.assert_allclose(received.limbs.thigh_extents, rig.limbs.thigh_extents)


def test_invalid_fit_is_rejected(rig):
    with pytest.raises(RigError, match="unit normals"):
        send_rig(rig, lambda fit: fit.surface.__setitem__(3, 5.0))
    with pytest.raises(msgspec.ValidationError, match="length"):
        send_rig(rig, lambda fit: fit.limbs.pop())
