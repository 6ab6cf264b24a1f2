"""Solves `HandProblem`: once for the shape of a signer's hand, and in each frame for its pose."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.tracking import hand_model as model
from engines.tracking.hand_model import AVERAGE_SHAPE, FINGER_FLEXIONS, SCALE, clamp_states
from engines.tracking.hand_problem import HandProblem, build_normal_equations
from engines.tracking.landmarks import compute_hand_bone_vectors

# Standard deviations of the change in a frame: a finger's angle in radians, the scale, and the depth gain.
_ANGLE_STEP, _SCALE_STEP, _GAIN_STEP = 0.2, 0.02, 0.03
_STEP_PRECISION = np.array([0, 0, 0, *[_ANGLE_STEP**-2] * 30, _SCALE_STEP**-2, _GAIN_STEP**-2])
_RESTART_RADIANS = 0.7
_CONVERGED_RADIANS, _MAX_ITERATION_COUNT = 0.7, 4
# Standard deviations between people, in hand lengths, and bounds on the difference from the average.
_SHAPE_DEVIATIONS = np.array([[0.05] * 3 + [0.04] * 3] + [[0.025] * 3 + [0.025] * 3] * 4)
_SHAPE_BOUNDS = np.hstack([np.full((5, 3), 0.14), 0.6 * AVERAGE_SHAPE[:, 3:]])
_SHAPE_ITERATION_COUNT, _MAX_SHAPE_SAMPLES = 5, 24
_CONSTRAINT_PRECISION = 1e10
_OUTLIER_COST = 60  # A blurred hand's landmarks fit no hand, and must not change the shape.
_SIMILAR_POSE_DISTANCE = 0.5  # Between flat landmarks, in hand lengths.


class HandShape(NamedTuple):
    """A signer's hand."""

    bone_vectors: Array
    """[20, 3], as `hand_model.build_bone_vectors` returns them."""
    length: float
    """Their unit, in that of the landmarks."""


class FittedHands(NamedTuple):
    """N left hands."""

    rotations: Array
    """[N, 16, 4]: the world rotations of the palm and the finger bones."""
    points: Array
    """[N, 21, 3]: relative to the wrist, at the size of the shape."""
    wrist_offsets: Array
    """[N, 3]: from the wrist's landmark to the fitted wrist, in the image plane."""
    scales: Array
    """[N]: the size in the image, relative to the shape's."""


def _refine_states(
    problem: HandProblem, bone_vectors: Array, previous_states: Array, step_precision: Array
) -> Array:
    """Return the states [N, 35] that solve `problem`, by Gauss-Newton iteration from `previous_states`."""
    # A finger that is far from its landmarks restarts from them, or it could end in a local minimum.
    states, flexions = previous_states.copy(), problem.read_flexions()
    previous_flexions = states.take(FINGER_FLEXIONS, axis=1)
    is_restarted = quat.length(flexions - previous_flexions) > _RESTART_RADIANS
    states[:, FINGER_FLEXIONS] = np.where(is_restarted, flexions, previous_flexions)
    states = clamp_states(states)
    for _ in range(_MAX_ITERATION_COUNT):
        posed = problem.pose_hands(states, bone_vectors)
        residuals, jacobian = problem.linearize(states, posed, posed.compute_angle_jacobian())
        hessians, gradients = build_normal_equations(
            states, residuals, jacobian, previous_states, step_precision
        )
        steps = np.linalg.solve(hessians, gradients[..., None])[..., 0]
        states = clamp_states(states - steps)
        if np.abs(steps).max() < _CONVERGED_RADIANS:
            break
    return states


def fit_hand_shape(hands: Array) -> HandShape:
    """Return the shape that best explains the detected `hands` [N, 21, 3], each relative to its wrist.

    The shape is shared, and each hand has its own state, which the Schur complement eliminates.
    """
    hands = hands[np.linspace(0, len(hands) - 1, min(len(hands), _MAX_SHAPE_SAMPLES)).astype(int)]
    shape, bone_vectors = AVERAGE_SHAPE, model.build_bone_vectors(AVERAGE_SHAPE)
    total_lengths = quat.length(compute_hand_bone_vectors(hands)).sum(axis=(1, 2, 3))
    length = np.median(total_lengths) / quat.length(bone_vectors).sum()
    problem, no_precision = HandProblem(hands / length, np.zeros(len(hands))), np.zeros(model.STATE_SIZE)
    states = _refine_states(problem, bone_vectors, np.tile(model.MEAN_STATE, (len(hands), 1)), no_precision)
    # A tracker repeats its errors for as long as a pose is held, so similar samples count as one.
    distances = quat.length((hands[:, None] - hands).reshape(len(hands), len(hands), -1))[..., 0] / length
    weights = 1 / np.exp(-np.square(distances / _SIMILAR_POSE_DISTANCE)).sum(axis=1)
    constraints = model.PALM_AXIS_CONSTRAINTS
    precision = np.diag(_SHAPE_DEVIATIONS.ravel() ** -2) + _CONSTRAINT_PRECISION * constraints.T @ constraints
    for _ in range(_SHAPE_ITERATION_COUNT):
        posed = problem.pose_hands(states, bone_vectors)
        derivatives = np.concatenate([posed.compute_shape_jacobian(), posed.compute_angle_jacobian()], axis=2)
        residuals, jacobian = problem.linearize(states, posed, derivatives)
        by_shape, by_state = jacobian[:, : shape.size], jacobian[:, shape.size :]
        hessians, gradients = build_normal_equations(states, residuals, by_state, states, no_precision)
        # In `eliminated` and `reduced`, the last column is the right-hand side.
        coupling = by_shape @ by_state.mT
        eliminated = np.linalg.solve(hessians, np.concatenate([coupling.mT, gradients[..., None]], axis=2))
        products = by_shape @ np.concatenate([by_shape.mT, residuals[..., None]], axis=2)
        inlier_weights = 1 / (1 + (np.vecdot(residuals, residuals) / _OUTLIER_COST) ** 2)
        reduced = np.tensordot(weights * inlier_weights, products - coupling @ eliminated, 1)
        differences = (shape - AVERAGE_SHAPE).ravel()
        step = np.linalg.solve(reduced[:, :-1] + precision, reduced[:, -1] + precision @ differences)
        shape = AVERAGE_SHAPE + (differences - step).reshape(shape.shape).clip(-_SHAPE_BOUNDS, _SHAPE_BOUNDS)
        bone_vectors = model.build_bone_vectors(shape)
        states = clamp_states(states - eliminated[..., -1] + eliminated[..., :-1] @ step)
    return HandShape(bone_vectors, float(length * np.median(states[:, SCALE])))


class HandFitter:
    """Fits both hands of a signer with `shape`, frame by frame."""

    def __init__(self, shape: HandShape) -> None:
        self._shape = shape
        self._states = np.tile(model.MEAN_STATE, (2, 1))
        self._step_precision = np.zeros_like(self._states)

    def fit_frame(self, hands: Array, sides: slice, pinch_gains: Array) -> FittedHands:
        """Fit the next frame's `hands` [N, 21, 3], which are `sides` of the left and the right hand.

        `pinch_gains` [N] are as for `HandProblem`.
        """
        bone_vectors, length = self._shape
        problem = HandProblem(hands / length, pinch_gains)
        states = _refine_states(problem, bone_vectors, self._states[sides], self._step_precision[sides])
        self._step_precision[:] = 0
        self._states[sides], self._step_precision[sides] = states, _STEP_PRECISION
        posed = problem.pose_hands(states, bone_vectors)
        points, scales = posed.points * length, states[:, SCALE]
        wrist_offsets = (hands - points * scales[:, None, None]).sum(axis=1) * (1 / 21, 1 / 21, 0)
        return FittedHands(quat.from_matrix(posed.get_bone_matrices()), points, wrist_offsets, scales)
