"""Infers a rig's length unit from the length of its arms."""

from math import log

_ADULT_ARM_METRES = 0.53
_UNIT_PENALTIES = {
    1.0: 0,
    0.01: 0,
    0.001: 0,
    0.0254: 0.5,  # Inches
    0.3048: 0.7,  # Feet
    0.1: 0.7,  # Decimetres, as in MakeHuman
    0.0254 / 0.45: 0.7,  # The CMU motion capture database
}
"""For each unit in metres, a cost for being uncommon, in natural logarithms of the arm length."""
_DECLARED_ARM_METRES = (0.1, 2.4)


def infer_metres_per_unit(arm_length: float, declared_unit: float | None = None) -> float:
    """Return the unit, in metres, of a rig whose arms are `arm_length` units from shoulder to wrist.

    It is `declared_unit` if that gives a plausible character, since files often declare a wrong one.
    Otherwise it is the known unit that gives the arm length nearest to an adult's.
    """
    min_metres, max_metres = _DECLARED_ARM_METRES
    if declared_unit is not None and min_metres <= arm_length * declared_unit <= max_metres:
        return declared_unit
    return min(
        _UNIT_PENALTIES,
        key=lambda unit: abs(log(arm_length * unit / _ADULT_ARM_METRES)) + _UNIT_PENALTIES[unit],
    )
