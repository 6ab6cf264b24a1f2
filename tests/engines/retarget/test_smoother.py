import pytest
import torch

from engines.retarget.smoother import AdaptiveSmoother


@pytest.fixture
def smoother():
    torch.manual_seed(0)
    smoother = AdaptiveSmoother((20, 200, 40), cue_count=2, initial_controls=(0,))
    torch.nn.init.normal_(smoother.to_outputs.weight)
    return smoother.requires_grad_(False)


def filter_signals(smoother, signals, fps=60.0, state_scale=0.0):
    rate = torch.full((len(signals), 1, 1), fps)
    rate[0] = 0
    state = torch.randn(1, 2, smoother.state_width) * state_scale
    return smoother(signals, torch.zeros(len(signals), 2, 2), torch.zeros(len(signals), 2, 1), rate, state)[0]


def test_first_frame_passes_through_whatever_the_state(smoother):
    signals = torch.randn(1, 2, 6)
    torch.testing.assert_close(filter_signals(smoother, signals, state_scale=5)[..., :6], signals)


@pytest.mark.parametrize("fps", [10.0, 60.0, 240.0])
def test_output_is_bounded_for_noise_and_then_settles_on_a_constant(smoother, fps):
    signals = torch.cat([torch.rand(50, 2, 6) * 2 - 1, torch.full((int(3 * fps), 2, 6), 0.5)])
    outputs = filter_signals(smoother, signals, fps)
    assert outputs[..., :6].abs().max() < 5
    assert ((outputs[..., 6] >= 0) & (outputs[..., 6] <= 1)).all()
    torch.testing.assert_close(outputs[-1, :, :6], signals[-1], atol=1e-3, rtol=0)


def test_output_rotates_with_the_signals(smoother):
    signals, rotation = torch.randn(20, 2, 2, 3), torch.linalg.qr(torch.randn(3, 3)).Q
    plain, rotated = (filter_signals(smoother, s.flatten(2))[..., :6] for s in (signals, signals @ rotation))
    torch.testing.assert_close(rotated, (plain.unflatten(2, (2, 3)) @ rotation).flatten(2), atol=1e-3, rtol=0)
