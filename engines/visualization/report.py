"""Renders an evaluation as a self-contained HTML page."""

from base64 import b64encode
from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image

from engines.evaluation.evaluator import Evaluation, VelocityCurves
from engines.evaluation.verdict import format_verdict, list_advice
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Pose
from engines.visualization.plot import LinePlot
from engines.visualization.renderer import AvatarRenderer, tile_images
from engines.visualization.templating import TEMPLATE_DIRECTORY, render_template

_VIEW_YAW_DEGREES = (0, 70)


def render_report_page(evaluation: Evaluation, avatar_name: str) -> str:
    """Return a page with `evaluation`'s verdict, metrics, faults and speed plots, titled by `avatar_name`."""
    get_renderer = cache(AvatarRenderer)

    def render_data_url(clip: Clip, side: str) -> str:
        image = render_fault_views(get_renderer(clip.rig), clip, side)
        image.save(buffer := BytesIO(), "JPEG", quality=88)
        return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"

    return render_template(
        TEMPLATE_DIRECTORY / "evaluation.html.jinja",
        evaluation=evaluation,
        avatar_name=avatar_name,
        verdict=format_verdict(evaluation.checks),
        advice=list_advice(evaluation.checks),
        speed_plots=[(curves.clip_name, _build_speed_plot(curves)) for curves in evaluation.velocity_curves],
        render_data_url=render_data_url,
    )


def render_fault_views(renderer: AvatarRenderer, clip: Clip, side: str, pixels: int = 280) -> Image.Image:
    """Return the first frame of `clip` from the front and the side, and a close-up of the `side` hand."""
    pose = Pose(clip.rotations[0], clip.root[0])
    return tile_images(
        [[renderer.render_views(pose, _VIEW_YAW_DEGREES, pixels), renderer.render_hand(pose, side, pixels)]]
    )


def _build_speed_plot(curves: VelocityCurves) -> LinePlot:
    speeds = {label: quat.length(velocities)[:, 0] for label, velocities in curves.velocities.items()}
    return LinePlot(
        np.arange(len(speeds["source"])) / curves.fps, speeds, "seconds", "arm lengths per second"
    )
