"""Unity's axes and bone names, and the addresses that VMC's reader and writer share."""

import numpy as np

from engines.motion import humanoid

BONE, ROOT, BLEND = "/VMC/Ext/Bone/Pos", "/VMC/Ext/Root/Pos", "/VMC/Ext/Blend/Val"
APPLY, OK, TIME = "/VMC/Ext/Blend/Apply", "/VMC/Ext/OK", "/VMC/Ext/T"
VALUE_TYPES = {BONE: "sfffffff", ROOT: "sfffffff", BLEND: "sf"}
"""The type tags of the messages that carry a name and a frame's values."""

# Unity is left-handed. Flipping X, as UniVRM 1.0 does, converts in either direction.
FLIP = np.array([-1.0, 1, 1, 1, -1, -1, 1])
"""The factors for a position xyz followed by a rotation xyzw."""


def capitalize_name(name: str) -> str:
    """Convert `name` from camelCase to PascalCase."""
    return name[0].upper() + name[1:]


UNITY_NAME = {bone: capitalize_name(name) for bone, name in humanoid.TO_VRM0.items()}
