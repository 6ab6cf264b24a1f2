import numpy as np

from engines.tracking.low_pass_filter import AdaptiveLowPassFilter


def test_filter_attenuates_noise_and_passes_steps_without_lag():
    square_wave = np.repeat(np.arange(40) % 2 * 30.0, 6)[:, None, None] * [1, 0, 0]
    noisy = square_wave + np.random.default_rng(0).normal(0, 1, square_wave.shape)
    filtered = np.array([*map(AdaptiveLowPassFilter(), noisy)])
    assert np.abs(filtered - square_wave)[60::6].max() < 4  # The first frame after each step.
    indices = np.arange(61, len(square_wave))
    hold_indices = indices[indices % 6 > 0]
    filtered_jitter = np.std(filtered[hold_indices] - filtered[hold_indices - 1])
    assert filtered_jitter < 0.4 * np.std(noisy[hold_indices] - noisy[hold_indices - 1])
