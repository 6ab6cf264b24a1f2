"""Fits a signer's bone lengths, sensor offsets and body surface to a T-pose and several contact poses."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from engines.common.errors import MotionError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import TREE, Body
from engines.motion.humanoid import BONES, FINGERS, INDEX, POINTS, SIDES, UPPER_BODY

Vector = tuple[float, float, float]


class CalibrationPose(NamedTuple):
    """A pose that the signer is prompted to hold, and the constraints that it provides."""

    prompt: str
    contacts: Sequence[tuple[str, str, float]] = ()
    """Two point names each, and their distance along the left palm's normal, in hand lengths."""
    surface_point: str = ""
    """The key of `SURFACE_POINT_BONES` that the index fingertips touch, if any."""


_FINGERTIP_CONTACTS = [("leftIndexTip", "rightIndexTip", 0.0)]
_PALM_CONTACTS = [("leftHand", "rightHand", 0.2)] + [
    (f"left{finger}{part}", f"right{finger}{part}", gap)
    for finger in FINGERS[1:]
    for part, gap in (("Proximal", 0.14), ("Tip", 0.07))
]
CALIBRATION_POSES = (
    CalibrationPose("Stand straight, arms level and out to the sides, palms down, fingers straight"),
    CalibrationPose("Press your flat palms together in front of your chest", _PALM_CONTACTS),
    CalibrationPose("Touch the ends of your index fingers together, at arm's length", _FINGERTIP_CONTACTS),
    CalibrationPose("Keep them together, and lower them to your waist", _FINGERTIP_CONTACTS),
    *(
        CalibrationPose(f"Keep them together, and touch your {name} with them", _FINGERTIP_CONTACTS, name)
        for name in ("chest", "chin", "forehead")
    ),
    *(
        CalibrationPose(
            f"On each hand, touch the thumb's tip to the {finger.lower()} finger's",
            [(f"{side}ThumbTip", f"{side}{finger}Tip", 0) for side in SIDES],
        )
        for finger in FINGERS[1:]
    ),
)
SURFACE_POINT_BONES = {"chest": "upperChest", "chin": "head", "forehead": "head"}

# The parameter vector is a rotation vector for each rotated bone, then a log scale for each scaled point.
_ROTATED_BONES = list(range(INDEX["upperChest"], len(UPPER_BODY)))
_SCALED_POINTS = [
    INDEX[point]
    for point in POINTS
    if "upperChest" in humanoid.list_ancestors(point) and point.startswith(SIDES) and "Eye" not in point
]
_ROTATION_PARAMETER_COUNT = 3 * len(_ROTATED_BONES)
_MAX_PARAMETER = 0.5
_MAX_CONTACT_ERROR_METRES = 0.015
# The standard deviations that weight the residuals.
_SENSOR_SIGMA_RADIANS, _LOG_SCALE_SIGMA = np.radians(5), 0.07
_T_POSE_SIGMA_RADIANS, _T_POSE_THUMB_SIGMA_RADIANS = np.radians(2), np.radians(15)
_CONTACT_SIGMA_METRES = 0.002


class Calibration(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a calibration file. Each `name` is the field's key in the file."""

    version: Literal[1] = msgspec.field(name="signcast_calibration")
    rotation_offsets: dict[str, Vector] = msgspec.field(name="turns")
    """By bone name: the rotation vector, in radians, that right-multiplies the sensor's rotation."""
    length_scales: dict[str, float] = msgspec.field(name="lengths")
    """By point name: the scale factor of its offset from its parent."""
    surface_points: dict[str, Vector] = msgspec.field(name="places")
    """By key of `SURFACE_POINT_BONES`: the point's position in its bone's local space, in metres."""

    @property
    def bone_corrections(self) -> Array:
        """[bones, 4]: the quaternions that right-multiply the measured canonical rotations."""
        return quat.from_rotation_vector(
            np.array([self.rotation_offsets.get(bone, (0, 0, 0)) for bone in BONES], float)
        )

    @property
    def point_scales(self) -> Array:
        """[points, 1]: the scale factors of the canonical offsets."""
        return np.array([[self.length_scales.get(point, 1)] for point in POINTS])


def compute_calibration(body: Body, measured_rotations: Array) -> Calibration:
    """Fit a calibration for `body`, in metres, by Gauss-Newton iteration.

    `measured_rotations` [poses, bones, 4] has the canonical rotations for each of `CALIBRATION_POSES`.
    Raises MotionError if no plausible calibration satisfies the poses' contacts.
    """
    parameters, epsilon = np.zeros(_ROTATION_PARAMETER_COUNT + len(_SCALED_POINTS)), 1e-5
    perturbations = np.vstack([np.zeros_like(parameters), epsilon * np.eye(len(parameters))])
    for _ in range(6):
        residuals = _compute_residuals(body, measured_rotations, parameters + perturbations)
        parameters -= np.linalg.lstsq((residuals[1:] - residuals[0]).T / epsilon, residuals[0])[0]
    rotations, positions = _apply_parameters(body, measured_rotations, parameters[None])
    _check_fit(parameters, _compute_contact_errors(body, rotations, positions))
    rotation_vectors = parameters[:_ROTATION_PARAMETER_COUNT].reshape(-1, 3).tolist()
    scales = np.exp(parameters[_ROTATION_PARAMETER_COUNT:]).tolist()
    return Calibration(
        1,
        {BONES[bone]: (x, y, z) for bone, (x, y, z) in zip(_ROTATED_BONES, rotation_vectors, strict=True)},
        {POINTS[point]: scale for point, scale in zip(_SCALED_POINTS, scales, strict=True)},
        _locate_surface_points(rotations[0], positions[0]),
    )


def _check_fit(parameters: Array, contact_errors: dict[str, Array]) -> None:
    distances = {prompt: float(quat.length(errors).max()) for prompt, errors in contact_errors.items()}
    worst_prompt, max_correction = max(distances, key=distances.__getitem__), np.abs(parameters).max()
    if distances[worst_prompt] > _MAX_CONTACT_ERROR_METRES or max_correction > _MAX_PARAMETER:
        raise MotionError(
            f"the calibration poses are inconsistent: the largest contact error is "
            f"{distances[worst_prompt] * 1000:.0f} mm (limit {_MAX_CONTACT_ERROR_METRES * 1000:.0f}), "
            f'in "{worst_prompt}", and the largest correction is '
            f"{max_correction:.2f} (limit {_MAX_PARAMETER})"
        )


def _locate_surface_points(rotations: Array, positions: Array) -> dict[str, Vector]:
    """Return the midpoint of the index fingertips in each pose that touches the body, in bone space."""
    surface_points, fingertips = {}, humanoid.get_indices(["leftIndexTip", "rightIndexTip"])
    for index, pose in enumerate(CALIBRATION_POSES):
        if pose.surface_point:
            bone = INDEX[SURFACE_POINT_BONES[pose.surface_point]]
            offset = positions[index, fingertips].mean(axis=0) - positions[index, bone]
            x, y, z = quat.rotate(quat.inverse(rotations[index, bone]), offset).tolist()
            surface_points[pose.surface_point] = x, y, z
    return surface_points


def _apply_parameters(body: Body, measured_rotations: Array, parameters: Array) -> tuple[Array, Array]:
    """Return rotations [N, poses, bones, 4] and positions [N, poses, points, 3] for N parameter vectors."""
    batch_size = len(parameters)
    corrections = np.zeros((batch_size, 1, len(BONES), 3))
    corrections[:, 0, _ROTATED_BONES] = parameters[:, :_ROTATION_PARAMETER_COUNT].reshape(batch_size, -1, 3)
    offsets = np.tile(body.offsets, (batch_size, 1, 1, 1))
    offsets[:, 0, _SCALED_POINTS] *= np.exp(parameters[:, _ROTATION_PARAMETER_COUNT:, None])
    rotations = quat.multiply(measured_rotations, quat.from_rotation_vector(corrections))
    return rotations, TREE.compute_positions(rotations, offsets)


def _compute_contact_errors(body: Body, rotations: Array, positions: Array) -> dict[str, Array]:
    """Return the error vectors [N, contacts, 3] in metres of each pose with contacts, by its prompt."""
    errors = {}
    for index, pose in enumerate(CALIBRATION_POSES):
        if pose.contacts:
            first_names, second_names, gaps = zip(*pose.contacts, strict=True)
            left_palm = rotations[:, index, INDEX["leftHand"], None]
            gap_vectors = quat.rotate(left_palm, np.outer(gaps, -quat.Y) * body.hand_length)
            expected = positions[:, index, humanoid.get_indices([*first_names])] + gap_vectors
            errors[pose.prompt] = expected - positions[:, index, humanoid.get_indices([*second_names])]
    return errors


def _compute_residuals(body: Body, measured_rotations: Array, parameters: Array) -> Array:
    """Return the T-pose, contact and prior residuals [N, M], in standard deviations."""
    rotations, positions = _apply_parameters(body, measured_rotations, parameters)
    # The heading comes from the wrists, because the hips' sensor has an offset too.
    wrist_axis = positions[:, 0, INDEX["leftHand"]] - positions[:, 0, INDEX["rightHand"]]
    inverse_heading = quat.from_two_vectors(wrist_axis * [1, 0, 1], quat.X)
    t_pose_errors = quat.multiply(inverse_heading[:, None], rotations[:, 0, _ROTATED_BONES])
    is_thumb = np.array([["Thumb" in BONES[bone]] for bone in _ROTATED_BONES])
    t_pose_sigmas = np.where(is_thumb, _T_POSE_THUMB_SIGMA_RADIANS, _T_POSE_SIGMA_RADIANS)
    blocks = [2 * t_pose_errors[..., :3] * np.sign(t_pose_errors[..., 3:]) / t_pose_sigmas]
    for errors in _compute_contact_errors(body, rotations, positions).values():
        blocks.append(errors / _CONTACT_SIGMA_METRES / np.sqrt(errors.shape[1]))
    parameter_counts = [_ROTATION_PARAMETER_COUNT, len(_SCALED_POINTS)]
    blocks.append(parameters / np.repeat([_SENSOR_SIGMA_RADIANS, _LOG_SCALE_SIGMA], parameter_counts))
    return np.hstack([block.reshape(len(parameters), -1) for block in blocks])
