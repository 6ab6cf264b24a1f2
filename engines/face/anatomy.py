"""How each facial action moves the skin of an average adult, written from the muscles' lines of action.

Lengths are millimetres. The origin is between the eyes; x is towards the face's left, y up and z forward.
"""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.meaning import CHANNELS

EYE_DISTANCE_MM, MOUTH_DROP_MM = 63.0, 68.0


class Site(NamedTuple):
    """A patch of skin of `radius` at `x`, `y` on the left side. `mask` separates parts that touch."""

    x: float
    y: float
    radius: float
    mask: str = ""


SITES = {
    "inner_brow": Site(14, 19, 7, "not upper lid"),
    "outer_brow": Site(46, 21, 7, "not upper lid"),
    "upper_lid": Site(31, 4, 7, "upper lid"),
    "lower_lid": Site(31, -7, 4, "not upper lid"),
    "cheekbone": Site(44, -25, 8),
    "nose_wing": Site(17, -36, 6),
    "cheek": Site(48, -60, 8),
    "lip_corner": Site(26, -68, 4),
    "upper_lip": Site(12, -63, 4, "not jaw"),
    "lower_lip": Site(12, -73, 4, "jaw"),
    "below_lip": Site(10, -87, 5, "jaw"),
    "chin": Site(10, -104, 7, "jaw"),
    "jawline": Site(36, -95, 8),
}
_Action = dict[str, tuple[float, float, float]]
"""By site, the displacement: outward, up and forward."""

# The left side's action. The right side's is its mirror image.
_ONE_SIDED_ACTIONS: dict[str, _Action] = {
    "browInnerUp": {"inner_brow": (0, 6, 0), "outer_brow": (0, 1, 0), "upper_lid": (0, 0.5, 0)},
    "browOuterUp": {"inner_brow": (0, 1, 0), "outer_brow": (1.5, 6, 0), "upper_lid": (0, 0.5, 0)},
    "browDown": {"inner_brow": (-2, -5, 1), "outer_brow": (-1, -3, 0), "upper_lid": (0, -0.5, 0)},
    "eyeBlink": {"upper_lid": (0, -8, 1), "lower_lid": (0, 0.7, 0)},
    "eyeWide": {"upper_lid": (0, 2.5, 0), "lower_lid": (0, -0.5, 0)},
    "eyeSquint": {"upper_lid": (0, -0.7, 0), "lower_lid": (-0.5, 2.5, 0), "cheekbone": (0, 0.5, 0)},
    "eyeLookUp": {"upper_lid": (0, 2, -0.5), "lower_lid": (0, 1.5, 0.3)},
    "eyeLookDown": {"upper_lid": (0, -3, 0.5), "lower_lid": (0, -1.5, -0.3)},
    "eyeLookIn": {"upper_lid": (-1, 0, 0), "lower_lid": (-1, 0, 0)},
    "eyeLookOut": {"upper_lid": (1, 0, 0), "lower_lid": (1, 0, 0)},
    "cheekSquint": {"lower_lid": (0, 1.5, 0.5), "cheekbone": (0, 3.5, 1.5), "cheek": (0, 1.5, 0.5)},
    "cheekPuff": {"cheek": (5, 0, 5), "lip_corner": (0, 0, 4), "upper_lip": (0, 0, 2)}
    | {"lower_lip": (0, 0, 2), "jawline": (2, 0, 2), "cheekbone": (1, 0, 1)},
    "noseSneer": {"nose_wing": (0, 4, 0.5), "inner_brow": (0, -1.5, 0), "upper_lip": (0, 1, 0)}
    | {"cheekbone": (0, 1, 0.5), "lower_lid": (0, 0.7, 0)},
    "mouthSmile": {"lip_corner": (7, 8, -6), "upper_lip": (3, 3, -3), "lower_lip": (3, 3, -3)}
    | {"cheek": (3, 4, 0), "cheekbone": (1, 2, 1), "nose_wing": (1, 1, 0), "below_lip": (1, 1, -1)},
    "mouthFrown": {"lip_corner": (1, -5, -1), "upper_lip": (0, -1.3, 0), "lower_lip": (0, -1.3, 0)}
    | {"cheek": (0, -1, 0), "jawline": (0, -1.5, 0)},
    "mouthDimple": {"lip_corner": (4, 1, -5), "upper_lip": (1.5, 0, -2), "lower_lip": (1.5, 0, -2)}
    | {"cheek": (1, 0.5, 0)},
    "mouthStretch": {"lip_corner": (5, -3, -3), "upper_lip": (2, -1, -1), "lower_lip": (2, -2, -1)}
    | {"cheek": (2, -1.5, -1.5), "jawline": (2, -1.5, -1), "below_lip": (1, -1, -0.5)},
    "mouthPress": {"lip_corner": (1.5, 2, -1), "upper_lip": (0.5, -0.5, -1), "lower_lip": (0.5, 2.5, -1)}
    | {"below_lip": (0.5, 1.5, 0), "cheek": (0.5, 1, 0), "jawline": (0, 1, 0)},
    "mouthUpperUp": {"upper_lip": (0.5, 5, 0.5), "lip_corner": (0, 1, 0), "nose_wing": (0, 1.5, 0)},
    "mouthLowerDown": {"lower_lip": (0.5, -5, 0.5), "lip_corner": (0, -1, 0), "below_lip": (0.5, -2.5, 0.5)},
}
_SYMMETRIC_ACTIONS: dict[str, _Action] = {
    "jawOpen": {"lower_lip": (0, -22, -8), "below_lip": (0, -22, -11), "chin": (0, -21, -15)}
    | {"jawline": (0, -14, -10), "lip_corner": (-2, -11, -4), "cheek": (-1, -5, -2)},
    "jawForward": dict.fromkeys(["lower_lip", "below_lip", "chin"], (0, 0, 6))
    | {"jawline": (0, 0, 4), "lip_corner": (0, 0, 3), "cheek": (0, 0, 1)},
    # It seals the lips over an open jaw, so on a closed jaw they cross.
    "mouthClose": {"lower_lip": (0, 14, 4), "upper_lip": (0, -5, 0), "below_lip": (0, 7, 4)}
    | {"lip_corner": (0, 3, 1), "chin": (0, 2, 1)},
    "mouthFunnel": {"lip_corner": (-4, 0, 3), "upper_lip": (-1, 3, 4), "lower_lip": (-1, -4, 4)},
    "mouthPucker": {"lip_corner": (-9, 0, 6), "upper_lip": (-4, 0, 6), "lower_lip": (-4, 0, 6)}
    | {"cheek": (-2, 0, 1), "below_lip": (-1, 0, 2)},
    "mouthRollLower": {"lower_lip": (0, 3, -5), "below_lip": (0, 2, 0)},
    "mouthRollUpper": {"upper_lip": (0, -3, -5)},
    "mouthShrugLower": {"lower_lip": (0, 4, 2), "below_lip": (0, 4, 2), "chin": (0, 3, 1)}
    | {"upper_lip": (0, 1, 0.5), "lip_corner": (0, 1, 0)},
    "mouthShrugUpper": {"upper_lip": (0, 4, 1.5), "nose_wing": (0, 1, 0), "lip_corner": (0, 1, 0)},
}
# Other common ways to sculpt those actions.
_VARIANT_ACTIONS: dict[str, _Action] = {
    "eyeLookDown": {"upper_lid": (0, -0.5, 0), "lower_lid": (0, -2, 0)},
    "jawOpen": {"lower_lip": (0, -20, 0), "below_lip": (0, -20, -2), "chin": (0, -19, -4)}
    | {"jawline": (0, -10, -2), "lip_corner": (0, -6, 0)},
    "mouthDimple": {"lip_corner": (4, 1, -1), "upper_lip": (1, 0, 0), "lower_lip": (1, 0, 0)},
    "mouthPress": {"lip_corner": (0, 3, 0), "upper_lip": (0, 0.5, 0), "lower_lip": (0, 2, 0)},
    "mouthShrugLower": {"lower_lip": (0, 4, 1), "below_lip": (0, 2.5, 1)},
}
# Towards the face's left, on both sides.
_LATERAL_ACTIONS: dict[str, dict[str, float]] = {
    "jaw": {"lower_lip": 8, "below_lip": 9, "chin": 10, "jawline": 7, "lip_corner": 4, "cheek": 2},
    "mouth": {"upper_lip": 10, "lower_lip": 10, "lip_corner": 9, "below_lip": 5, "cheek": 2, "nose_wing": 2},
}
_NEAR_MIDLINE_SITES = {"upper_lip", "lower_lip", "below_lip", "chin"}
_MIDLINE_COUPLING = 0.25  # The fraction of a one-sided action that reaches those sites on the other side.
_MIRROR = np.array([-1, 1, 1])


def _to_array(action: _Action) -> Array:
    return np.array([action.get(site, (0, 0, 0)) for site in SITES], float)


def build_templates(use_variants: bool) -> dict[str, Array]:
    """Return each channel's displacements [2, sites, 3]: left side, then right. The tongue has none.

    With `use_variants`, an action that has a second form takes that form.
    """
    variants = _VARIANT_ACTIONS if use_variants else {}
    one_sided_actions, symmetric_actions = (
        {name: variants.get(name, action) for name, action in actions.items()}
        for actions in (_ONE_SIDED_ACTIONS, _SYMMETRIC_ACTIONS)
    )
    templates: dict[str, Array] = {}
    coupling = np.array([_MIDLINE_COUPLING * (site in _NEAR_MIDLINE_SITES) for site in SITES])[:, None]
    left_templates = {
        name: np.stack([_to_array(action), _to_array(action) * coupling])
        for name, action in one_sided_actions.items()
    }
    for name, distances in _LATERAL_ACTIONS.items():
        left_templates[name] = np.stack([_to_array({site: (x, 0, 0) for site, x in distances.items()})] * 2)
    for name, template in left_templates.items():
        templates |= {name + "Left": template, name + "Right": template[::-1] * _MIRROR}
    for name, action in symmetric_actions.items():
        templates[name] = np.stack([_to_array(action), _to_array(action) * _MIRROR])
    return {channel: templates[channel] for channel in CHANNELS if channel in templates}
