import shutil

import pytest
from safetensors.numpy import load_file, save_file

import signcast
from engines.backends.interface import SHIPPED_STYLE_WEIGHTS, SHIPPED_WEIGHTS, get_graph_path
from engines.common.errors import FormatError
from engines.retarget.loader import load_graph
from engines.style.loader import load_network

LOADERS = {
    "retarget-backend": ("retarget", signcast.load_backend),
    "retarget-training": ("retarget", load_graph),
    "style-backend": ("style", lambda path: signcast.load_backend(style_weights=path)),
    "style-training": ("style", load_network),
}
SHIPPED_PATHS = {"retarget": SHIPPED_WEIGHTS, "style": SHIPPED_STYLE_WEIGHTS}
pytestmark = pytest.mark.parametrize(("network_name", "load_weights"), LOADERS.values(), ids=LOADERS)


@pytest.fixture
def weights_path(network_name, tmp_path):
    path = tmp_path / "custom.safetensors"
    shutil.copy(get_graph_path(SHIPPED_PATHS[network_name], "frame"), get_graph_path(path, "frame"))
    return path


def test_version_1_is_accepted_and_a_future_one_is_not(network_name, load_weights, weights_path):
    tensors = load_file(SHIPPED_PATHS[network_name])
    save_file(tensors, weights_path, {f"signcast.{network_name}": "1"})
    load_weights(weights_path)
    save_file(tensors, weights_path, {f"signcast.{network_name}": "3"})
    with pytest.raises(FormatError, match=r"custom\.safetensors: .*version '3'.*accepts version '1'"):
        load_weights(weights_path)


def test_weights_of_the_other_network_are_rejected(network_name, load_weights, weights_path):
    shutil.copy(SHIPPED_WEIGHTS if network_name == "style" else SHIPPED_STYLE_WEIGHTS, weights_path)
    with pytest.raises(FormatError, match=f"no 'signcast.{network_name}' version"):
        load_weights(weights_path)


@pytest.mark.parametrize("content", [b"", b"HIERARCHY\nROOT hips\n", b"\xff" * 64])
def test_file_in_another_format_is_rejected(network_name, load_weights, weights_path, content):
    weights_path.write_bytes(content)
    with pytest.raises(FormatError, match=f"not a safetensors file.*signcast train {network_name}"):
        load_weights(weights_path)
