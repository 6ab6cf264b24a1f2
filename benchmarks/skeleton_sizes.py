"""Compares signs retargeted to tall, normal and short skeletons with the same signs generated on them."""

import numpy as np

import signcast
from benchmarks.quality import METHODS
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.procedural.bodies import SIGNER, Proportions, build_rig
from engines.procedural.signing import generate_clip

SKELETONS = {
    "tall": Proportions(leg=1.02, torso=0.55, neck=0.16, shoulder_width=0.44, arm=0.65, hand=0.205),
    "normal": Proportions(leg=0.82, torso=0.48, shoulder_width=0.39, arm=0.53, hand=0.185),
    "short": Proportions(leg=0.56, torso=0.37, neck=0.11, shoulder_width=0.28, arm=0.4, hand=0.165),
}
SEEDS = range(5000, 5150)
_ARM_POINT_INDICES = humanoid.get_indices(
    [
        point
        for side in humanoid.SIDES
        for point in humanoid.list_arm_bones(side)[1:3] + humanoid.list_hand_points(side)
    ]
)
_RIGHT_WRIST = humanoid.INDEX["rightHand"]


def main() -> None:
    """Print the joint error and the wrist velocity correlation for each skeleton and method."""
    signer = build_rig(SIGNER)
    sources = [generate_clip(signer, seed, sign_count=1) for seed in SEEDS]
    print("| Skeleton | Signs | Method | Joint MSE, 1e-4 | Right wrist velocity r |")
    for name, proportions in SKELETONS.items():
        rig = build_rig(proportions)
        pairs = [
            (source, generate_clip(rig, seed, sign_count=1))
            for source, seed in zip(sources, SEEDS, strict=True)
        ]
        # A seed can generate a different sign on another body; a different frame count detects that.
        pairs = [(source, reference) for source, reference in pairs if len(source) == len(reference)]
        expected = [JointTrajectories(reference).points for _, reference in pairs]
        for method in METHODS:
            results = [
                JointTrajectories(signcast.retarget(source, rig, method)).points for source, _ in pairs
            ]
            errors = (np.vstack(results) - np.vstack(expected))[:, _ARM_POINT_INDICES] / rig.surface.height
            actual_velocities, expected_velocities = (
                np.concatenate([np.diff(points[:, _RIGHT_WRIST], axis=0).ravel() for points in clips])
                for clips in (results, expected)
            )
            mean_squared_error, correlation = (
                np.vecdot(errors, errors).mean(),
                np.corrcoef(actual_velocities, expected_velocities)[0, 1],
            )
            print(
                f"| {name} | {len(pairs)} | {method} | {mean_squared_error * 1e4:.2f} | {correlation:.4f} |"
            )


if __name__ == "__main__":
    main()
