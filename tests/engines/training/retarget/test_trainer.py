import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import signcast
from engines.backends.interface import SHIPPED_WEIGHTS
from engines.evaluation.metrics import JointTrajectories, compute_metrics
from engines.retarget.graph import FrameGraph
from engines.training.retarget import trainer as training
from engines.training.retarget.cycle_losses import CycleLosses, retarget_sequences
from engines.training.retarget.dataset import RetargetDataset, TrainingClip
from engines.training.retarget.sign_losses import SignLosses
from signcast.cli import main
from tests.support.graph_signatures import read_tensor_names
from tests.support.rigs import compute_max_angle_degrees, convert_rig_convention, get_mixamo_name, slice_clip


class TrainingInterruptedError(Exception):
    pass


@pytest.fixture(autouse=True)
def use_short_sequences(monkeypatch):
    monkeypatch.setattr(training, "FRAME_COUNT", 8)


def test_training_reduces_loss_and_resumes_deterministically(signing, avatar, tmp_path, monkeypatch):
    monkeypatch.setattr("engines.training.loop.CHECKPOINT_INTERVAL_STEPS", 60)
    config, uninterrupted, resumed = (
        training.RetargetTrainingConfig(100),
        tmp_path / "uninterrupted.safetensors",
        tmp_path / "resumed.safetensors",
    )
    losses, reported_steps = [], []
    training.train_retargeting(
        uninterrupted,
        config,
        lambda completed_steps, remaining_seconds, terms: losses.append(terms["network_pinch"]),
    )

    def raise_interrupt(*_):
        raise TrainingInterruptedError

    with pytest.raises(TrainingInterruptedError):
        training.train_retargeting(resumed, config, raise_interrupt)
    training.train_retargeting(
        resumed, config, lambda completed_steps, *_: reported_steps.append(completed_steps)
    )
    assert reported_steps == [100]
    for name, tensor in load_file(uninterrupted).items():
        np.testing.assert_allclose(load_file(resumed)[name], tensor, atol=1e-5)
    assert not list(tmp_path.glob("*.checkpoint"))
    assert losses[1] < 0.9 * losses[0]
    result = signcast.retarget(signing, avatar, backend=signcast.load_backend(uninterrupted))
    assert compute_metrics(JointTrajectories(signing), JointTrajectories(result))["contact_mm"].mean() < 5


def test_fine_tuning_on_mixed_skeletons_exports_compatible_graphs(
    signing, avatar, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips/day 2").mkdir(parents=True)
    signcast.save(slice_clip(signing, 0, 200), "clips/a.bvh")
    signcast.save(
        convert_rig_convention(slice_clip(signing, 200, 400), get_mixamo_name, scale=80), "clips/day 2/B.BVH"
    )
    (tmp_path / "clips/._a.bvh").write_bytes(b"\0\5\x16\7")
    assert (
        main(["train", "retarget", "clips", "--fine-tune", "--steps", "30", "-o", "new/custom.safetensors"])
        == 0
    )
    assert "Training on 2 clips" in capsys.readouterr().out
    for name in ("prepare", "frame"):
        assert read_tensor_names(tmp_path / "new/custom.safetensors", name) == read_tensor_names(
            SHIPPED_WEIGHTS, name
        )

    signcast.save(signcast.Clip.empty(avatar), "avatar.bvh")
    command = ["retarget", "clips/a.bvh", "--avatar", "avatar.bvh", "-o"]
    assert (
        main([*command, "shipped.bvh"])
        == main([*command, "custom.bvh", "--weights", "new/custom.safetensors"])
        == 0
    )
    assert (
        0.001
        < compute_max_angle_degrees(
            *(signcast.load(name).rotations for name in ("shipped.bvh", "custom.bvh"))
        )
        < 10
    )


def test_every_loss_has_a_finite_nonzero_gradient():
    rng = np.random.default_rng(3)
    clips = [TrainingClip.generate_random(rng) for _ in range(6)]
    signers, avatars = RetargetDataset(clips, clips, torch.device("cpu")).sample_batch(
        48, training.FRAME_COUNT, rng
    )
    graph = FrameGraph()
    results, pair = retarget_sequences(graph, signers, avatars.shapes)
    terms = CycleLosses()(graph, results, signers, avatars)[0] | SignLosses()(
        results, pair, signers, results.analysis.contacts
    )
    assert terms.keys() == training.LOSS_WEIGHTS.keys()
    for name, term in terms.items():
        # The lean does not pass through the decoder.
        smoother, decoder = graph.wrist_solver.target_smoother, graph.network.decoder
        parameter = smoother.to_outputs.weight if name == "lean_smoothness" else decoder.to_gains
        (gradient,) = torch.autograd.grad(term, parameter, retain_graph=True)
        assert 0 < gradient.abs().sum() < np.inf, name
