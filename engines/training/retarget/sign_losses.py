"""Self-supervised losses that preserve a sign's contacts, handshape, location and timing."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from engines.evaluation.metrics import CONTACT_RANGE, PINCH_RANGE
from engines.geometry import segments as layout
from engines.geometry.segments import ARM_SEGMENTS, LEFT_HAND, PINCHES, RIGHT_HAND, ROTATED_SEGMENTS
from engines.geometry.surface_distance import NEAREST_SOFTNESS, PERCENT, SkinDistance
from engines.geometry.tensor_ops import RotationAlgebra, create_constant
from engines.motion.humanoid import FINGERS, SIDES, list_finger_points
from engines.retarget.contact_types import Contacts
from engines.retarget.graph import FrameResults, compute_arm_length
from engines.retarget.pair_features import RigPairFeatures
from engines.retarget.skin_contact import MIN_CLEARANCE
from engines.training.retarget.dataset import SequenceBatch

_ARM_SEGMENT_COUNT, _ROTATED_SEGMENT_COUNT = len(ARM_SEGMENTS), len(ROTATED_SEGMENTS)
_FINGER_WIDTH = 0.09
_BODY_RANGE = 2.9 * PERCENT
_CONTACT_OUTLIER = 0.08
_SETTLING_FRAME_COUNT = 3  # A sequence starts in mid-motion, with its smoothers at rest.


def compute_norm(vectors: Tensor) -> Tensor:
    """Return the length [...] of `vectors` [..., n], smoothed so that it is differentiable at zero."""
    return ((vectors * vectors).sum(dim=-1) + 1e-6).sqrt()


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1)


def _soften_outliers(errors: Tensor, scale: float) -> Tensor:
    """Return `errors`, compressed beyond `scale`, so that a target that is out of reach does not dominate."""
    return (errors / scale).log1p() * scale


def _compute_relative_energy(errors: Tensor, order: int, scales: Tensor) -> Tensor:
    """Return [sequences]: the mean square of the `order`th difference of `errors` [frames, sequences, n, 3],
    over the square of each clip's own `scales` [sequences]."""
    differences = errors[_SETTLING_FRAME_COUNT:].diff(n=order, dim=0)
    return differences.square().sum(dim=-1).mean(dim=(0, 2)) / scales.square()


def _compute_jerk(values: Tensor, fps: Tensor) -> Tensor:
    """Return the jerk's magnitude [frames - 3, sequences, n] for `values` [frames * sequences, n, 3]."""
    return compute_norm(values.unflatten(0, (-1, len(fps))).diff(n=3, dim=0) * (fps[:, None, None] / 24) ** 2)


def _list_adjacent_points() -> list[tuple[str, str]]:
    """Return the pairs of hand points that touch in a fist."""
    pairs: list[tuple[str, str]] = []
    for side in SIDES:
        thumb, *fingers = (list_finger_points(side, finger)[1:] for finger in FINGERS)
        pairs += [pair for a, b in pairwise(fingers) for pair in zip(a, b, strict=True)]
        pairs += [(a, b) for a in thumb[1:] for finger in fingers[:2] for b in finger]
    return pairs


class SignLosses(nn.Module):
    """The losses on a retargeted batch. Lengths are in hand lengths, and angles in radians."""

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right = (
            create_constant(layout.build_hand_and_forearm_matrix(side)[:-1]) for side in SIDES
        )
        self.hand_points = create_constant(layout.build_path_matrix(LEFT_HAND + RIGHT_HAND))
        self.pinches = create_constant(layout.build_difference_matrix(PINCHES))
        self.neighbours = create_constant(layout.build_difference_matrix(_list_adjacent_points()))
        self.wrists = create_constant(layout.build_path_matrix([side + "Hand" for side in SIDES]))
        self.wrists_from_middle = create_constant(layout.build_wrists_from_middle_matrix())
        self.distance, self.algebra = SkinDistance(NEAREST_SOFTNESS), RotationAlgebra()

    def forward(
        self, results: FrameResults, pair: RigPairFeatures, signers: SequenceBatch, true_contacts: Contacts
    ) -> dict[str, Tensor]:
        """Return the losses by name, for the results of `retarget_sequences` on `signers`. `true_contacts`
        are those with the signers' true skins, which the graph may not have seen."""
        signer, avatar, copied = results.analysis[:3]
        network_only, result, fps = results.corrected, results.solved, signers.fps
        fingers = slice(_ARM_SEGMENT_COUNT, _ROTATED_SEGMENT_COUNT)
        finger_changes = (result / pair.lengths - copied)[:, fingers]
        angles = compute_norm(finger_changes)
        # Errors between very different bodies have less weight; otherwise stylised avatars would dominate.
        body_weight = 1 / (0.6 + compute_norm(self.wrists @ (signer - avatar)).mean(dim=-1, keepdim=True))
        sequence_weight = body_weight.reshape(-1, len(fps)).mean(dim=0)
        wrist_errors = self.wrists_from_middle @ (
            result / compute_arm_length(result) - signer / compute_arm_length(signer)
        )
        drift, jerk = (
            _compute_relative_energy(wrist_errors.unflatten(0, (-1, len(fps))), order, scales)
            for order, scales in zip((1, 3), signers.motion_scales.T, strict=True)
        )
        min_distances = compute_norm(self.neighbours @ signer).clamp(max=_FINGER_WIDTH)
        return {
            **self._compute_contact_losses(results, body_weight),
            **self._compute_body_losses(results, pair, true_contacts, body_weight),
            "pinch": self._compute_pinch_loss(signer, result),
            "network_pinch": self._compute_pinch_loss(signer, network_only),
            "crossing": (min_distances - compute_norm(self.neighbours @ result)).relu().sum(dim=-1).mean(),
            "handshape": angles.mean(),
            "handshape_peak": angles.square().mean(),
            "location": (
                compute_norm(wrist_errors)
                * (1 - true_contacts.location_strength[..., 0])
                * body_weight.square()
            ).mean(),
            "timing": (((drift + 0.02).sqrt() - 0.02**0.5) * sequence_weight).mean(),
            # For an error that is uncorrelated with the motion, this is the jerk ratio less 1.
            "smoothness": (((jerk + 1).sqrt() - 1) * sequence_weight).mean(),
            "lean_smoothness": _compute_jerk(results.wrists.lean, fps).mean(),
            "finger_smoothness": _compute_jerk(finger_changes, fps).mean(),
        }

    def _compute_contact_losses(self, results: FrameResults, body_weight: Tensor) -> dict[str, Tensor]:
        signer = results.analysis.signer
        distances, pairs = (
            torch.cdist(self.left @ signer, self.right @ signer).flatten(1).topk(10, largest=False)
        )
        differences = self.left[pairs // len(self.left)] - self.right[pairs % len(self.left)]
        contact_weights = (distances < CONTACT_RANGE) * body_weight
        residuals = compute_norm(differences @ (signer - results.solved) + results.wrists.separation)
        residuals = _soften_outliers(residuals, _CONTACT_OUTLIER)
        network_residuals = compute_norm(differences[:, :1] @ (signer - results.corrected))
        return {
            "contact": _compute_weighted_mean(residuals[:, 0], contact_weights[:, 0]),
            "network_contact": _compute_weighted_mean(network_residuals, contact_weights[:, :1]),
            "near_pairs": _compute_weighted_mean(residuals, contact_weights),
        }

    def _compute_body_losses(
        self, results: FrameResults, pair: RigPairFeatures, contacts: Contacts, body_weight: Tensor
    ) -> dict[str, Tensor]:
        """Return the hand-to-body losses. Gaps are in percent of height."""
        distances = self.distance.measure_skins(
            self.hand_points @ results.solved,
            pair.avatar_radii,
            pair.avatar_to_surface,
            results.wrists.surface,
        ).distances
        expected = contacts.gap[..., 0].clamp(min=MIN_CLEARANCE)
        actual = (self.distance.weight_nearest_points(distances) @ distances)[..., 0]
        location_strength = contacts.location_strength[..., 0]
        gap_weights = (expected < _BODY_RANGE) * contacts.gap_weight[..., 0] * (0.3 + location_strength)
        gap_errors, depths = (
            _soften_outliers(errors / PERCENT, 1.0)
            for errors in ((expected - actual).abs(), (-distances.amin(dim=1)).relu())
        )
        # The location moves with a head that leans.
        lever = contacts.location - pair.neck @ results.analysis.arms.chest_axes
        leaned = self.algebra.rotate(results.wrists.lean.expand(-1, 2, -1), lever)
        location_residual = contacts.location_residual + (leaned - lever) * contacts.head_weight
        location_errors = [
            compute_norm(location_residual - self.wrists @ (segments - results.analysis.avatar))
            for segments in (results.corrected, results.solved)
        ]
        return {
            "body_gap": _compute_weighted_mean(gap_errors, gap_weights * body_weight),
            "penetration": (depths * body_weight).mean(),
            "face_location": _compute_weighted_mean(
                location_errors[1], location_strength.square() * contacts.head_weight[..., 0]
            ),
            "body_location": _compute_weighted_mean(
                location_errors[0] + location_errors[1], location_strength * body_weight
            ),
        }

    def _compute_pinch_loss(self, signer: Tensor, result: Tensor) -> Tensor:
        expected, actual = self.pinches @ signer, self.pinches @ result
        residuals = (compute_norm(expected) - compute_norm(actual)).abs() + 0.15 * compute_norm(
            expected - actual
        )
        return _compute_weighted_mean(residuals, compute_norm(expected) < PINCH_RANGE)
