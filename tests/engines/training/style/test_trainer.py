import numpy as np
import pytest
import torch

import signcast
from engines.backends.interface import SHIPPED_STYLE_WEIGHTS
from engines.style.loader import load_network
from engines.style.network import StyleNetwork
from engines.training.style import trainer as training
from engines.training.style.dataset import StyleDataset, generate_training_motion
from engines.training.style.losses import LOSS_WEIGHTS, compute_losses
from signcast.cli import main
from tests.support.graph_signatures import read_tensor_names
from tests.support.rigs import compute_max_angle_degrees, convert_rig_convention, get_mixamo_name, slice_clip


def test_every_loss_decreases_along_its_negative_gradient():
    torch.manual_seed(0)
    network, rng = StyleNetwork(), np.random.default_rng(3)
    batch = StyleDataset([generate_training_motion(rng) for _ in range(4)], network).sample_batch(4, rng)
    network.initialize_parameters(batch.perturbed)
    heads = [step.transformer.head.weight for step in network.flow.list_steps()]
    terms = compute_losses(network, batch)
    assert terms.keys() == LOSS_WEIGHTS.keys()
    gradients = {name: torch.autograd.grad(term, heads, retain_graph=True) for name, term in terms.items()}
    for name, head_gradients in gradients.items():
        with torch.no_grad():
            for head, gradient in zip(heads, head_gradients, strict=True):
                head.copy_(-1e-3 * gradient / torch.stack(head_gradients).norm())
            assert compute_losses(network, batch)[name] < terms[name], name


def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch):
    saved, reported_steps = [], []
    monkeypatch.setattr("engines.training.loop.CHECKPOINT_INTERVAL_STEPS", 2)
    monkeypatch.setattr(training, "save_network", lambda network, _: saved.append(network.state_dict()))
    weights, config = tmp_path / "style.safetensors", training.StyleTrainingConfig(4)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train_style(weights, config, raise_interrupt)
    for _ in range(2):
        training.train_style(
            weights, config, lambda completed_steps, *_: reported_steps.append(completed_steps)
        )
    assert reported_steps == [4, 2, 4] and not [*tmp_path.iterdir()]
    torch.testing.assert_close(*saved, atol=0, rtol=0)


def test_fine_tuning_on_a_directory_exports_compatible_graphs(signing, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    train = ["train", "style", "clips", "--fine-tune", "--steps", "10", "-o", "custom.safetensors"]
    signcast.save(slice_clip(signing, 0, 20), "clips/brief.bvh")
    assert main(train) == 1 and "at least 1.1 seconds" in capsys.readouterr().err
    signcast.save(slice_clip(signing, 0, 200), "clips/a.bvh")
    signcast.save(
        convert_rig_convention(slice_clip(signing, 200, 400), get_mixamo_name, scale=80), "clips/b.bvh"
    )
    assert main(train) == 0
    load_network(tmp_path / "custom.safetensors")
    for name in ("encode", "frame"):
        assert read_tensor_names(tmp_path / "custom.safetensors", name) == read_tensor_names(
            SHIPPED_STYLE_WEIGHTS, name
        )

    command = ["retarget", "clips/a.bvh", "--avatar", "clips/a.bvh", "--style", "shy", "-o"]
    assert (
        main([*command, "shipped.bvh"])
        == main([*command, "custom.bvh", "--style-weights=custom.safetensors"])
        == 0
    )
    assert (
        0.01
        < compute_max_angle_degrees(
            *(signcast.load(name).rotations for name in ("shipped.bvh", "custom.bvh"))
        )
        < 15
    )
