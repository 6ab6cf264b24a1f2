"""`--steps 0` exports the release's weights with today's graphs, which the PyTorch backends need."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import signcast
from tests.compatibility.internals import get_network_model, run_cli


def test_release_weights_are_exported_unchanged(release_directory, release_clip, release_avatar, tmp_path):
    old, new = release_directory / "retarget.safetensors", tmp_path / "new.safetensors"
    with pytest.raises(signcast.BackendError, match="--steps 0"):
        get_network_model("retarget", old).load_module()
    assert run_cli(["train", "retarget", "--fine-tune", str(old), "--steps", "0", "-o", str(new)]) == 0
    migrated = load_file(new)
    for name, tensor in load_file(old).items():
        np.testing.assert_array_equal(migrated[name], tensor)
    get_network_model("retarget", new).load_module()
    before, after = (
        release_avatar.world_points(result.rotations, result.root)["rightHand"]
        for weights in (old, new)
        for result in [
            signcast.retarget(release_clip, release_avatar, backend=signcast.load_backend(weights))
        ]
    )
    assert np.linalg.norm(before - after, axis=1).mean() < 0.03
