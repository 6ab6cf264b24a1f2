import numpy as np
import pytest
import torch

from engines.backends.interface import SHIPPED_WEIGHTS, get_graph_path
from engines.backends.onnx_runtime import open_session
from engines.motion.humanoid import UPPER_BODY
from engines.retarget.loader import load_graph
from engines.retarget.tensor_names import PREPARE_INPUTS
from engines.training.retarget.cycle_losses import retarget_sequences
from engines.training.retarget.dataset import RetargetDataset, TrainingClip
from tests.support.rigs import compute_max_angle_degrees


@pytest.fixture(scope="module")
def batch():
    rng = np.random.default_rng(77)
    clips = [TrainingClip.generate_random(rng) for _ in range(4)]
    return RetargetDataset(clips, clips, torch.device("cpu")).sample_batch(
        sequence_count=5, frame_count=12, rng=rng
    )


@torch.no_grad()
def test_shipped_graphs_match_the_shipped_weights(batch):
    graph, (signers, avatars) = load_graph(SHIPPED_WEIGHTS), batch
    prepare, session = (open_session(get_graph_path(SHIPPED_WEIGHTS, name)) for name in ("prepare", "frame"))
    for index in range(len(signers.fps)):
        bodies = [[part[index, None] for part in sequences.shapes] for sequences in (signers, avatars)]
        pair = graph.prepare_pair(*bodies, torch.ones(1, 2))
        inputs = [*(part.numpy() for body in bodies for part in body), np.ones((1, 2), "f")]
        graph_inputs = prepare.run(dict(zip(PREPARE_INPUTS, inputs, strict=True)))
        for frame, whole_pose in enumerate(signers.rotations[:, index, None]):
            pose = whole_pose[:, : len(UPPER_BODY)]
            rate = signers.fps[index].reshape(1, 1, 1) * (frame > 0)
            expected, state = graph(pose, pose, whole_pose, rate, *pair)
            pair = pair._replace(state=state)
            graph_inputs |= {"reference": pose.numpy(), "pose": pose.numpy(), "rate": rate.numpy()}
            graph_inputs["whole_pose"] = whole_pose.numpy()
            actual, graph_inputs["state"] = session.run(graph_inputs).values()
            assert compute_max_angle_degrees(actual, expected.numpy()) < 0.02


@torch.no_grad()
def test_training_batch_matches_frame_by_frame_output(batch):
    graph, (signers, avatars) = load_graph(SHIPPED_WEIGHTS), batch
    pair = graph.prepare_pair(signers.observed_shapes, avatars.shapes, torch.ones(len(signers.fps), 2))
    for frame, whole_pose in enumerate(signers.rotations):
        pose = whole_pose[:, : len(UPPER_BODY)]
        results = graph.run_stages(pose, pose, whole_pose, signers.fps[:, None, None] * (frame > 0), pair)
        pair = pair._replace(state=results.state)
    batch_results, _ = retarget_sequences(graph, signers, avatars.shapes)
    torch.testing.assert_close(batch_results.solved[-len(signers.fps) :], results.solved, atol=3e-4, rtol=0)


def test_shipped_weights_are_under_5_megabytes():
    assert SHIPPED_WEIGHTS.stat().st_size < 5e6
