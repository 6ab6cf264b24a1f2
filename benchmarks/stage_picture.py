"""Takes the README's picture: a screenshot of the stage, with the generated avatar.

python -m benchmarks.stage_picture docs/pictures/stage.png
"""

import sys

import numpy as np
from playwright.sync_api import sync_playwright

import signcast
from clients.profiler.server_process import run_server_process
from clients.web.browser import launch_browser
from realtime.streaming.demo import compose_greeting

_FRAME_COUNT, _FPS = 1100, 10


def main() -> None:
    """Hold the greeting's first L on a real server, and write the screenshot to the path in `sys.argv`."""
    clip = compose_greeting()[0]
    letter_time = next(marker.time for marker in clip.markers if marker.text.upper() == "L")
    indices = np.full(_FRAME_COUNT, round(letter_time * clip.fps) + 3)
    face = {name: weights[indices] for name, weights in clip.face.items()}
    still = signcast.Clip(clip.rig, _FPS, clip.rotations[indices], clip.root[indices], face)
    with (
        run_server_process("--port", 0) as server,
        signcast.Director(f"ws://127.0.0.1:{server.port}/streams/default", clip.rig) as director,
        sync_playwright() as playwright,
    ):
        page = launch_browser(playwright).new_page(viewport={"width": 900, "height": 600})
        page.set_default_timeout(100_000)
        director.play(still, caption="Hello!")
        page.goto(f"http://127.0.0.1:{server.port}/stage/")
        page.wait_for_function("window.signcast?.session.figure?.isPosed && caption.textContent")
        page.screenshot(path=sys.argv[1])


if __name__ == "__main__":
    main()
