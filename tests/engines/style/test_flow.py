import numpy as np
import pytest
import torch

from engines.backends.interface import SHIPPED_STYLE_WEIGHTS, get_graph_path
from engines.backends.onnx_runtime import open_session
from engines.motion import humanoid
from engines.style.encoding import resample_canonical_rotations
from engines.style.layout import (
    CHANNELS,
    FPS,
    STATE,
    STYLED_BONES,
    Controls,
    build_channel_values,
    split_into_windows,
)
from engines.style.loader import load_graph
from engines.style.presets import get_built_in_style
from engines.training.style.export import build_sample_inputs
from tests.support.rigs import compute_max_angle_degrees


@pytest.fixture(scope="module")
def graph():
    return load_graph(SHIPPED_STYLE_WEIGHTS).requires_grad_(False)


@pytest.fixture(scope="module")
def windows(signing):
    return torch.tensor(split_into_windows(resample_canonical_rotations(signing))[:6])


def test_inverse_flow_recovers_the_input(graph, windows):
    flow, (channels, positions) = graph.network.flow, graph.network.compute_forms(windows)
    context, history = flow.read_positions(positions), flow.create_history(channels)
    latent, scales = flow(channels, context, history)
    assert len(scales) == 16 and all((scale - 1).abs().max() > 0.01 for scale in scales)
    assert (flow.inverse(latent, context, history) - channels).abs().max() < 1e-4


def test_channel_encoding_round_trips(graph, windows):
    form = graph.network.quaternions
    world, heading = form.select_bones(windows.flatten(0, 1))
    decoded = form.multiply(heading, form.decode_channels(form.encode_channels(world, heading)))
    assert compute_max_angle_degrees(decoded.numpy(), world.numpy()) < 0.01


def test_log_determinant_matches_the_jacobian(graph, windows):
    flow, (channels, positions) = graph.network.flow, graph.network.compute_forms(windows[1:2, :2])
    context, history = flow.read_positions(positions), flow.create_history(channels)
    jacobian = torch.func.jacrev(lambda x: flow(x, context, history)[0])(channels).reshape(2, CHANNELS, 2, -1)
    assert not jacobian[0, :, 1].any() and jacobian[1, :, 0].any()  # The flow is causal.
    expected = torch.linalg.slogdet(jacobian.reshape(2 * CHANNELS, -1).double())[1]
    assert (flow.compute_log_determinant(flow(channels, context, history)[1]).sum() - expected).abs() < 1e-2


def test_adain_output_has_the_style_mean_and_deviation(graph):
    adain, positions = graph.network.adain, torch.zeros(1, 400, 6)  # Both arms are raised.
    latent = 2 + torch.randn(1, 400, CHANNELS, generator=torch.Generator().manual_seed(0))
    moments = adain.compute_moments(latent, positions)
    sums = tuple(10 * moment.sum(dim=1, keepdim=True) for moment in moments)
    style = tuple(torch.full((2 * CHANNELS,), value) for value in (-1.0, 1.5**2, 1.0))
    styled = adain(latent, moments[0], sums, style)
    np.testing.assert_allclose(styled.mean(dim=1), -1, atol=0.02)
    deviations = build_channel_values({"neck": 1, "head": 1}, default=1.5)  # Nods keep their amplitude.
    np.testing.assert_allclose(
        styled.std(dim=1)[0], np.where(deviations > 1, 1.5, latent.std(dim=1)[0]), atol=0.03
    )


def run_graph(name, inputs):
    return [*open_session(get_graph_path(SHIPPED_STYLE_WEIGHTS, name)).run(inputs).values()]


def test_shipped_graphs_match_the_shipped_weights(graph, windows):
    inputs = build_sample_inputs(3)
    for frame in range(0, 12, 3):
        expected, *states = graph(*map(torch.from_numpy, inputs.values()))
        styled, *actual_states = run_graph("frame", inputs)
        assert (
            compute_max_angle_degrees(styled, expected.numpy())
            < 0.05
            < compute_max_angle_degrees(styled, inputs["pose"])
        )
        for name, state, expected_state in zip(STATE, actual_states, states, strict=True):
            np.testing.assert_allclose(state, expected_state, atol=2e-3, rtol=1e-3)
            inputs[name] = state
        inputs["pose"], inputs["controls"][:, 0, :2] = windows[:3, frame].numpy(), (1 / 60, 0)
        inputs["retargeted"] = inputs["pose"][:, : len(humanoid.UPPER_BODY)].copy()
    encoded = run_graph("encode", {"windows": windows.numpy()})
    np.testing.assert_allclose(encoded, torch.stack(graph.network(windows)), atol=2e-3, rtol=1e-3)


def test_streaming_flow_matches_the_batch_flow(graph, windows):
    network, inputs = graph.network, build_sample_inputs(1)
    inputs["style"][0] = get_built_in_style("elderly", SHIPPED_STYLE_WEIGHTS).statistics
    for frame, pose in enumerate(windows[1].numpy()):
        inputs["pose"][0], inputs["controls"][0] = pose, Controls(1 / FPS, frame == 0, strength=1, plain=1)
        inputs["retargeted"][0] = pose[: len(humanoid.UPPER_BODY)]
        streamed, *states = run_graph("frame", inputs)
        inputs |= dict(zip(STATE, states, strict=True))

    channels, positions = network.compute_forms(windows[1:2])
    context, history = network.flow.read_positions(positions), network.flow.create_history(channels)
    latent = network.encode_latent(channels, positions)
    moments = network.adain.compute_moments(latent, positions)
    style = torch.tensor(inputs["style"]).split(1, dim=1)
    latent = network.adain.transfer_windows(latent, moments, 1 / FPS, style)
    styled = network.flow.inverse(latent, context, history)[:, -1]
    form = network.quaternions
    expected = form.multiply(form.select_bones(windows[1, -1:])[1], form.decode_channels(styled)).numpy()
    # The tolerance allows for the decay of the streaming statistics.
    streamed = streamed[:, humanoid.get_indices(STYLED_BONES)]
    assert compute_max_angle_degrees(streamed, expected) < 0.5
