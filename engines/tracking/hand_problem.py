"""The least-squares problem of fitting the hand model to landmarks whose depth is unreliable.

The cost is the Mahalanobis distance of the landmarks from the model's weak-perspective projection, plus the
priors: the anatomical one, the previous frame, and the thumb's contacts. Joint limits are bounds.
All hands here are left hands: the caller mirrors a right one. Lengths are in hand lengths.
"""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.tracking import hand_model as model
from engines.tracking.hand_model import DEPTH_GAIN, SCALE, STATE_SIZE
from engines.tracking.landmarks import POINT_FROM_BONES, compute_hand_bone_vectors
from engines.tracking.thumb_contacts import ThumbContacts

# Standard deviations of a landmark's error. A bone's error displaces all points after it.
_IMAGE_ERROR, _DEPTH_ERROR, _BONE_DEPTH_ERROR = 0.015, 0.017, 0.028
_DAMPING, _BOUND_DAMPING = 10.0, 1e4
# A bone's flexion from the palm's plane is read as an angle from this many radians of extension.
_MAX_EXTENSIONS = np.array([2.0, 1.2, 1.0])
_DIFFERENCES = np.eye(3) - np.eye(3, k=1)
_IS_DEPTH = quat.Z[:, None]


def _build_whitening_matrices() -> Array:
    """Return [3, 21, 21]: for each axis, the map to independent errors of variance 1 that ignores a shift."""
    image_covariance = _IMAGE_ERROR**2 * np.eye(21)
    depth_covariance = (
        _DEPTH_ERROR**2 * np.eye(21) + _BONE_DEPTH_ERROR**2 * POINT_FROM_BONES @ POINT_FROM_BONES.T
    )
    shift_variance = 100
    return np.linalg.cholesky(
        np.linalg.inv(np.array([image_covariance, image_covariance, depth_covariance]) + shift_variance)
    )


_WHITENING = _build_whitening_matrices()


class HandProblem:
    """The problem for the landmarks `hands` [N, 21, 3], which are relative to the wrist.

    `pinch_gains` [N] are 1 for a hand that may be pinching, and 0 for one that is at rest.
    """

    def __init__(self, hands: Array, pinch_gains: Array) -> None:
        self._hands = hands
        self._base_matrices = quat.build_axes_matrix(hands[:, 9], hands[:, 5] - hands[:, 17])
        self._contacts = ThumbContacts(hands, pinch_gains)

    def read_flexions(self) -> Array:
        """Return the landmarks' flexions [N, 4, 3] of all fingers but the thumb, in radians."""
        bones = compute_hand_bone_vectors(self._hands @ self._base_matrices)[:, 1:, 1:]
        totals = (_MAX_EXTENSIONS - np.arctan2(bones[..., 1], bones[..., 0])) % (2 * np.pi) - _MAX_EXTENSIONS
        return totals @ _DIFFERENCES

    def pose_hands(self, states: Array, bone_vectors: Array) -> model.PosedHands:
        """Return the model for `states` [N, 35], whose palm angles are relative to the landmarks' palms."""
        return model.pose_hands(states, self._base_matrices, bone_vectors)

    def linearize(self, states: Array, posed: model.PosedHands, derivatives: Array) -> tuple[Array, Array]:
        """Return the weighted residuals [N, R] at `states`, and their Jacobian [N, K + 2, R].

        The points of `posed` have `derivatives` [N, 3, K, 21] by K variables. The Jacobian's
        last two rows are by the scale and the depth gain.
        """
        count, _, variable_count, _ = derivatives.shape
        points, scales = posed.points, states[:, SCALE, None, None]
        gains = 1 + (states[:, DEPTH_GAIN, None, None] - 1) * _IS_DEPTH
        rows = np.empty((count, 3, variable_count + 3, 21))
        np.multiply(derivatives, (gains * scales)[..., None], out=rows[:, :, :-3])
        rows[:, :, -3] = unscaled = points.mT * gains
        rows[:, :, -2] = points.mT * (scales * _IS_DEPTH)
        rows[:, :, -1] = unscaled * scales - self._hands.mT
        rows = (rows @ _WHITENING).swapaxes(1, 2).reshape(count, -1, 63)
        for contacts in self._contacts.linearize(points, -posed.frames[:, 2, :, 1], derivatives):
            contact_rows = np.zeros((count, variable_count + 3, contacts[0].shape[1]))
            contact_rows[:, -1], contact_rows[:, :-3] = contacts
            rows = np.concatenate([rows, contact_rows], axis=2)
        return rows[:, -1], rows[:, :-1]


def build_normal_equations(
    states: Array, residuals: Array, jacobian: Array, previous_states: Array, step_precision: Array
) -> tuple[Array, Array]:
    """Return the cost's damped Gauss-Newton Hessians [N, 35, 35] and its gradients [N, 35] at `states`.

    `residuals` and `jacobian` are from `HandProblem.linearize`. `step_precision` [N, 35] is the inverse
    variance of the change from `previous_states`.
    """
    gradients = np.matvec(jacobian, residuals) + (states - model.MEAN_STATE).dot(model.STATE_PRECISION)
    gradients += (states - previous_states) * step_precision
    is_at_bound = np.where(gradients > 0, states <= model.MIN_STATE, states >= model.MAX_STATE)
    hessians = jacobian @ jacobian.mT + model.STATE_PRECISION
    diagonals = hessians.reshape(len(states), -1)[:, :: STATE_SIZE + 1]
    diagonals += is_at_bound * _BOUND_DAMPING + (step_precision + _DAMPING)
    return hessians, gradients
