"""Helpers for tests of the web pages. Software WebGL is slow, so a page draws only two frames a second."""

import io
import struct
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from clients.web import PAGES_DIRECTORY
from signcast import Source
from tests.support.rigs import build_skinned_gltf, encode_glb, pack_accessors
from tests.support.toolchains import require_tool

TIMEOUT_MS = 60_000
_CHEAP_RENDERING_SCRIPT = """{
  const requestFrame = requestAnimationFrame;
  window.requestAnimationFrame = (callback) => setTimeout(() => requestFrame(callback), 500);
  const { getContext } = HTMLCanvasElement.prototype;
  HTMLCanvasElement.prototype.getContext = function (type, options) {
    return getContext.call(this, type, { ...options, antialias: false });
  };
}"""
_DROP_FILE_SCRIPT = """([name, hex]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.fromHex(hex)], name));
  document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
_BONE_POSITIONS_SCRIPT = """(bones) => {
  const { figure } = signcast.session;
  return bones.map((bone) => figure.object.worldToLocal(figure.getPosition(bone)).toArray());
}"""


@contextmanager
def open_page(browser, width=320, height=240):
    """Yield a page. Fail the test on a script error, a policy violation, or a request to another host."""
    require_tool("the pages, which `pip install -e .` builds", PAGES_DIRECTORY)
    page, faults = browser.new_page(viewport={"width": width, "height": height}), []
    page.set_default_timeout(TIMEOUT_MS)
    expect.set_options(timeout=TIMEOUT_MS)
    page.add_init_script(_CHEAP_RENDERING_SCRIPT)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    try:
        yield page
    finally:
        page.close()
    assert faults == []


def get_page_url(server, path):
    """Return the HTTP URL of `path` on `server`."""
    return f"http://127.0.0.1:{server.port}{path}"


def wait_for_script(page, expression):
    """Wait until the JavaScript `expression` is true in `page`."""
    page.wait_for_function(expression, polling=100)


def wait_for_figure(page):
    """Wait until `page` has drawn its avatar in a pose from the server."""
    wait_for_script(page, "window.signcast?.session.figure?.isPosed")


def wait_for_frames(page):
    """Wait until `page` has drawn its current state."""
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def read_bone_positions(page, bones):
    """Return the positions [len(bones), 3] of the drawn model's `bones`, in its file's units and axes."""
    return np.array(page.evaluate(_BONE_POSITIONS_SCRIPT, [*bones]))


def capture_pixels(page):
    """Return a screenshot of `page` as RGBA [height, width, 4], with no default background."""
    return np.array(Image.open(io.BytesIO(page.screenshot(omit_background=True))).convert("RGBA")).astype(int)


def drop_file(page, name, data):
    """Drop a file called `name`, with the bytes `data`, on `page`."""
    page.evaluate(_DROP_FILE_SCRIPT, [name, data.hex()])


@contextmanager
def hold_pose(server, clip, index, stream="default", **options):
    """Publish frame `index` of `clip` for two minutes, which outlasts the slowest renderer."""
    with Source(clip.rig, server.get_url(stream), **options) as source:
        source.send(np.arange(1200) / 10, clip.rotations[[index] * 1200], clip.root[[index] * 1200])
        yield source


def encode_ktx2_glb(rig, colour):
    """Return a GLB of `rig` whose only texture is a KTX2 image: one UASTC block of the RGB `colour`."""
    block = (0x17 | int.from_bytes(bytes([*colour, 255]), "little") << 5).to_bytes(16, "little")
    descriptor = struct.pack("<IIHH3Bx2BxxB7x", 44, 0, 2, 40, 166, 1, 2, 3, 3, 16)  # UASTC, sRGB, 4 by 4.
    descriptor += struct.pack("<2xB9xI", 127, 2**32 - 1)
    header = b"\xabKTX 20\xbb\r\n\x1a\n" + struct.pack("<9I", 0, 1, 4, 4, 0, 0, 1, 1, 0)
    index = struct.pack("<4I2Q3Q", 104, len(descriptor), 0, 0, 0, 0, 160, 16, 16)
    image = (header + index + descriptor).ljust(160, b"\0") + block
    contents, binary = build_skinned_gltf(rig)
    coordinates, entries = pack_accessors([np.zeros((len(rig.mesh.vertices), 2), "f4")])
    views, primitive = contents["bufferViews"], contents["meshes"][0]["primitives"][0]
    primitive["attributes"]["TEXCOORD_0"], primitive["material"] = len(contents["accessors"]), 0
    contents["accessors"].append(entries["accessors"][0] | {"bufferView": len(views)})
    for data in (coordinates, image):
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(data)})
        binary += data
    contents |= {
        "buffers": [{"byteLength": len(binary)}],
        "images": [{"bufferView": len(views) - 1, "mimeType": "image/ktx2"}],
        "textures": [{"extensions": {"KHR_texture_basisu": {"source": 0}}}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicFactor": 0}}],
        "extensionsUsed": ["KHR_texture_basisu"],
        "extensionsRequired": ["KHR_texture_basisu"],
    }
    return encode_glb(contents, binary)
