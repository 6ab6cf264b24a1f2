"""The built-in styles, each encoded from generated signing."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from engines.common.errors import SigncastError
from engines.procedural.bodies import SIGNER, build_rig
from engines.style import posture
from engines.style.encoding import Style, encode_rotations
from engines.style.movement import MovementStatistics
from engines.style.posture import PostureParameters
from engines.style.timing import StyleTiming

_POSTURES = {
    "calm": PostureParameters(
        shrug=-0.36,
        protraction=0.05,
        elbow_abduction=-0.4,
        amplitude=0.85,
        liveliness=0.3,
        head_roll=-0.2,
        trunk_roll=-0.05,
    ),
    "emphatic": PostureParameters(
        stoop=0.08, shrug=0.22, protraction=-0.25, elbow_abduction=2, amplitude=1.35, liveliness=3
    ),
    "proud": PostureParameters(
        stoop=-0.1,
        shrug=-0.2,
        protraction=-0.3,
        elbow_abduction=0.35,
        amplitude=1.1,
        liveliness=0.6,
        head_pitch=-0.24,
    ),
    "shy": PostureParameters(
        shrug=0.3,
        protraction=0.4,
        elbow_abduction=-0.7,
        amplitude=0.65,
        liveliness=0.5,
        head_pitch=0.16,
        head_roll=0.22,
    ),
    "elderly": PostureParameters(
        stoop=0.19,
        shrug=-0.02,
        protraction=0.05,
        elbow_abduction=-0.2,
        amplitude=0.8,
        liveliness=0.5,
        crouch=0.25,
        head_pitch=-0.2,
        trunk_roll=0.18,
        hunch=0.2,
    ),
}
_TIMINGS = {
    "calm": StyleTiming(tempo=0.85, hold_factor=1.6),
    "emphatic": StyleTiming(tempo=1.25, hold_factor=1.5),
    "proud": StyleTiming(tempo=0.95, hold_factor=2.0),
    "shy": StyleTiming(tempo=1.1, hold_factor=0.6),
    "elderly": StyleTiming(tempo=0.72, hold_factor=1.8),
}
# Every style is encoded from the same generated signs, so these cannot be measured from them.
_MOVEMENTS = {
    "calm": MovementStatistics(sharpness=0.75, sway=0.6),
    "emphatic": MovementStatistics(sharpness=1.45, sway=1.8),
    "proud": MovementStatistics(sharpness=1.1, sway=0.8),
    "shy": MovementStatistics(sway=0.7),
    "elderly": MovementStatistics(sharpness=0.8, sway=1.2),
}
BUILT_IN_STYLES: tuple[str, ...] = tuple(_POSTURES)


@cache
def get_built_in_style(name: str, style_weights: Path) -> Style:
    """Return the style `name`, one of `BUILT_IN_STYLES`, for the file `style_weights`. It is cached."""
    if name not in _POSTURES:
        raise SigncastError(f"unknown style {name!r}: choose from {', '.join(BUILT_IN_STYLES)}")
    rig, rng = build_rig(SIGNER), np.random.default_rng(0)
    hands = posture.generate_signing_hands(rig, rng, sign_count=12)
    rotations = posture.generate_body_motion(rig, hands, _POSTURES[name], rng)
    style = encode_rotations(rotations, style_weights)
    return replace(style, timing=_TIMINGS[name], movement=_MOVEMENTS[name])
