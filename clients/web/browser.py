"""Renders a clip's frames with the stage's own code, in a headless browser. It needs the `video` extra."""

import base64
import io
import shutil
from collections.abc import Generator
from contextlib import closing
from urllib.parse import urlsplit

import msgspec
from PIL import Image
from playwright.sync_api import Browser, Error, Playwright, Route, sync_playwright

from clients.web import PAGES_DIRECTORY
from engines.common.errors import SigncastError
from engines.motion.clip import Clip
from engines.visualization.model_file import encode_model_file
from realtime.protocols.messages import to_skeleton

_ORIGIN = "http://localhost"  # Every request is intercepted, so nothing listens on it.
_BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
_BROWSER_FLAGS = ["--disable-background-networking", "--enable-unsafe-swiftshader"]


def find_browser() -> str | None:
    """Return the path of the Chromium or Chrome on PATH, if there is one."""
    return next(filter(None, map(shutil.which, _BROWSER_NAMES)), None)


def launch_browser(playwright: Playwright) -> Browser:
    """Start the Chromium or Chrome on PATH, or else Playwright's own. It can draw WebGL without a GPU."""
    try:
        return playwright.chromium.launch(executable_path=find_browser(), args=_BROWSER_FLAGS)
    except Error as error:
        raise SigncastError(
            f"cannot start a browser: {error.message.splitlines()[0]}. Put chromium or google-chrome "
            "on PATH, or run `python -m playwright install chromium`"
        ) from None


def render_frames(clip: Clip, width: int, height: int) -> Generator[Image.Image]:
    """Yield an RGBA image of `width` by `height` pixels for each frame of `clip`, with no background."""
    if not PAGES_DIRECTORY.is_dir():
        raise SigncastError("video requires the web pages, which were not built: run `pip install .` again")
    model_file = encode_model_file(clip.rig)

    def serve_file(route: Route) -> None:
        path = urlsplit(route.request.url).path
        if path == "/model":
            route.fulfill(body=model_file)
        else:
            route.fulfill(path=PAGES_DIRECTORY / path.lstrip("/"))

    options = {"url": "/model", "skeleton": msgspec.to_builtins(to_skeleton(clip.rig))}
    options |= {"faceNames": [*clip.face], "fps": clip.fps}
    with sync_playwright() as playwright, closing(launch_browser(playwright)) as browser:
        try:
            page = browser.new_page(viewport={"width": width, "height": height})
            page.route(f"{_ORIGIN}/**", serve_file)
            page.goto(f"{_ORIGIN}/video/index.html", timeout=0)
            render_frame = page.evaluate_handle("(options) => createFrameRenderer(options)", options)
            for index, (rotations, root) in enumerate(zip(clip.rotations, clip.root, strict=True)):
                face = [float(weights[index]) for weights in clip.face.values()]
                frame = {"rotations": rotations.ravel().tolist(), "root": root.tolist(), "face": face}
                data_url = render_frame.evaluate("(render, frame) => render(frame)", frame)
                yield Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGBA")
        except Error as error:
            raise SigncastError(f"cannot render the avatar: {error.message.splitlines()[0]}") from None
