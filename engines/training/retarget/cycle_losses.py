"""The unpaired objective: retarget from A to B and back, with a discriminator conditioned on the body."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from engines.geometry import segments as layout
from engines.geometry.body_shape import BodyShape
from engines.geometry.tensor_ops import create_constant
from engines.motion.humanoid import UPPER_BODY
from engines.retarget.graph import FrameGraph, FrameResults, compute_arm_length
from engines.retarget.network import JOINTS, WIDTH, JointConvolution, StaticEncoder
from engines.retarget.pair_features import RigPairFeatures
from engines.training.retarget.dataset import SequenceBatch
from engines.training.retarget.sign_losses import compute_norm

CYCLED_SIZE = (6, 4)
"""The frames and the sequences of a batch that are retargeted back to their signer."""


def prepare_sequences(
    graph: FrameGraph, signers: Sequence[Tensor], avatars: Sequence[Tensor], frame_count: int
) -> RigPairFeatures:
    """Return the features of the shapes `signers` and `avatars`, repeated for `frame_count` frames."""
    *constants, state = graph.prepare_pair(signers, avatars, signers[0].new_ones(len(signers[0]), 2))
    return RigPairFeatures._make([*(torch.cat([tensor] * frame_count) for tensor in constants), state])


def retarget_sequences(
    graph: FrameGraph, sequences: SequenceBatch, avatars: Sequence[Tensor]
) -> tuple[FrameResults, RigPairFeatures]:
    """Retarget `sequences` to the shapes `avatars` as one batch [frames * sequences, ...], earliest frame
    first."""
    frame_count = len(sequences.rotations)
    pair = prepare_sequences(graph, sequences.observed_shapes, avatars, frame_count)
    rate = torch.cat([sequences.fps * 0, sequences.fps.repeat(frame_count - 1)])[:, None, None]
    rotations = sequences.rotations.flatten(0, 1)
    upper_body = rotations[:, : len(UPPER_BODY)]
    return graph.run_stages(upper_body, upper_body, rotations, rate, pair), pair


class Discriminator(nn.Module):
    """Convolutions over joints and time, conditioned on the body's static code."""

    def __init__(self) -> None:
        super().__init__()
        self.static_encoder = StaticEncoder()
        self.first, self.second = JointConvolution(12, WIDTH), JointConvolution(WIDTH, WIDTH)
        self.bias = nn.Parameter(torch.zeros(JOINTS, WIDTH))
        # The output layer. Its attribute name is a key in users' checkpoints.
        self.verdict = nn.Linear(WIDTH, 1)

    def forward(self, graph: FrameGraph, sequences: SequenceBatch) -> Tensor:
        """Return the logits [frames - 2, sequences, 1] that `sequences` are real and not retargeted."""
        motion = graph.analyzer.compute_local_motion(sequences.rotations.flatten(0, 1)).unflatten(
            0, (-1, len(sequences.fps))
        )
        rate = sequences.fps[:, None, None] / 10
        window = [motion[2:], motion.diff(dim=0)[1:] * rate, motion.diff(n=2, dim=0) * rate**2]
        features = self.first(
            torch.cat(window, dim=-1), self.static_encoder(*sequences.shapes[: len(BodyShape._fields)])
        )
        return self.verdict(self.second(features, self.bias).mean(dim=-2))


class CycleLosses(nn.Module):
    """The latent, reconstruction, adversarial and end-effector speed losses."""

    def __init__(self) -> None:
        super().__init__()
        self.discriminator = Discriminator()
        hands = layout.LEFT_HAND + layout.RIGHT_HAND
        self.end_effectors = create_constant(
            layout.build_path_matrix([point for point in hands if point.endswith(("Hand", "Tip"))])
        )

    def forward(
        self,
        graph: FrameGraph,
        forward_results: FrameResults,
        signers: SequenceBatch,
        avatars: SequenceBatch,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the network's four losses and the discriminator's loss. `forward_results` are
        from `retarget_sequences`."""

        def split_frames(tensor: Tensor) -> Tensor:
            return tensor.unflatten(0, (len(signers.rotations), -1))

        end_effectors = [
            self.end_effectors @ body / compute_arm_length(body)
            for body in (forward_results.analysis.signer, forward_results.solved)
        ]
        end_speed = (
            compute_norm(split_frames(end_effectors[0] - end_effectors[1]).diff(dim=0)).mean(dim=-1)
            * signers.fps
        )

        frame_count, sequence_count = CYCLED_SIZE
        original, real = signers.select_first(*CYCLED_SIZE), avatars.select_first(*CYCLED_SIZE)
        upper_body = split_frames(forward_results.pose)[:frame_count, :sequence_count]
        rotations = torch.cat([upper_body, original.rotations[:, :, len(UPPER_BODY) :]], dim=2)
        retargeted = real._replace(rotations=rotations, fps=original.fps, observed_shapes=real.shapes)
        cycle_results, _ = retarget_sequences(graph, retargeted, original.shapes)
        codes = (
            split_frames(forward_results.motion_code)[:frame_count, :sequence_count].flatten(0, 1),
            cycle_results.motion_code,
        )
        original_upper_body = original.rotations.flatten(0, 1)[:, : len(UPPER_BODY)]
        terms = {
            # Divided by the code's deviation; otherwise shrinking the code would minimise it.
            "latent": (codes[0] - codes[1]).abs().mean() / (codes[0].std(dim=0).mean() + 1e-3),
            "reconstruction": compute_norm(cycle_results.pose - original_upper_body).mean(),
            "adversarial": softplus(-self.discriminator(graph, retargeted)).mean(),
            "end_speed": end_speed.mean(),
        }
        fake = self.discriminator(graph, retargeted._replace(rotations=retargeted.rotations.detach()))
        return terms, softplus(fake).mean() + softplus(-self.discriminator(graph, real)).mean()
