"""A glTF file's buffers and images are read only from its directory tree."""

import os

import pytest

from signcast import FormatError, load, save
from tests.support.rigs import add_skin, build_gltf_nodes, build_skinned_gltf, encode_glb

pytestmark = pytest.mark.skipif(os.name == "nt", reason="creating symlinks needs privileges on Windows")


@pytest.fixture(scope="module")
def model(avatar):
    return build_skinned_gltf(add_skin(avatar))


@pytest.fixture
def rig_directory(tmp_path, model):
    """A directory with valid buffers inside and outside it, so that only the path check can fail a load."""
    (directory := tmp_path / "rig").joinpath("sub").mkdir(parents=True)
    (tmp_path / "rig2").mkdir()
    for name in ("out.bin", "rig2/out.bin", "rig/sub/my é.bin", "rig/in.bin", "rig/C:in.bin"):
        (tmp_path / name).write_bytes(model[1])
    links = {"to-in.bin": "in.bin", "to-out.bin": "../out.bin", "up": "..", "loop.bin": "loop.bin"}
    for name, target in links.items():
        (directory / name).symlink_to(target)
    os.mkfifo(directory / "pipe.bin")
    return directory


def load_buffer_reference(rig_directory, model, uri):
    (rig_directory / "a.glb").write_bytes(encode_glb(model[0] | {"buffers": [{"uri": uri}]}))
    assert load(rig_directory / "a.glb").rig.skin


def load_image_reference(rig_directory, model, uri):
    (rig_directory / "a.glb").write_bytes(
        encode_glb({"nodes": model[0]["nodes"][:-1], "images": [{"uri": uri}]})
    )
    save(load(rig_directory / "a.glb"), rig_directory / "b.glb")
    assert model[1] in (rig_directory / "b.glb").read_bytes()


@pytest.mark.parametrize("load_reference", [load_buffer_reference, load_image_reference])
@pytest.mark.parametrize(
    "uri", ["in.bin", "./in.bin", "sub/../in.bin", "to-in.bin", "sub/my%20%C3%A9.bin", "sub\\my é.bin"]
)
def test_reference_inside_directory_is_loaded(rig_directory, model, load_reference, uri):
    load_reference(rig_directory, model, uri)


@pytest.mark.parametrize("load_reference", [load_buffer_reference, load_image_reference])
@pytest.mark.parametrize(
    "uri",
    [
        *(
            "../out.bin",
            "sub/../../out.bin",
            "../rig2/out.bin",
            "..\\out.bin",
            "%2e%2e%2fout.bin",
            "..%5Cout.bin",
        ),
        *("{top}/out.bin", "{top}/rig/in.bin", "%2F{top}/out.bin", "to-out.bin", "up/out.bin"),
        *(
            "file://{top}/out.bin",
            "http://127.0.0.1/in.bin",
            "//127.0.0.1/a/in.bin",
            "\\\\127.0.0.1\\a\\in.bin",
        ),
        *("C:in.bin", "C:/in.bin", "C:\\in.bin", "\\in.bin", "in.bin:stream", "in.bin%00"),
        *("loop.bin", "pipe.bin", "sub", "absent.bin", pytest.param("a" * 5000, id="long")),
    ],
)
def test_invalid_reference_raises(rig_directory, model, load_reference, uri):
    with pytest.raises(FormatError, match="not a regular file inside the referring"):
        load_reference(rig_directory, model, uri.format(top=rig_directory.parent))
    assert not (rig_directory / "b.glb").exists()


def test_reference_in_symlinked_directory_is_loaded(rig_directory, model):
    (link := rig_directory.parent / "link").symlink_to(rig_directory)
    load_buffer_reference(link, model, "in.bin")


def test_fifo_as_bone_map_raises_without_blocking(avatar, tmp_path):
    (tmp_path / "a.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(avatar)}))
    os.mkfifo(tmp_path / "a.glb.map.json")
    with pytest.raises(FormatError, match=r"map\.json: not a regular file"):
        load(tmp_path / "a.glb")
