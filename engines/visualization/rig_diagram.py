"""Draws a rig's rest pose with its mapped bones, its body surface, and its labelled fingers."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.body import T_POSE
from engines.motion.clip import Pose
from engines.motion.humanoid import FINGERS
from engines.motion.rig import Rig
from engines.motion.surface import NAMED_SURFACE_POINTS
from engines.visualization.renderer import AvatarRenderer, OrthographicCamera, tile_images

_PANEL_PIXELS = 480
_BONE_COLOUR, _POINT_COLOUR = (20, 30, 60), (200, 30, 60)


def render_rig_diagram(rig: Rig) -> Image.Image:
    """Return six panels of `rig`: its rest pose, two views of its surface, its T-pose and each hand."""
    renderer, height = AvatarRenderer(rig), rig.surface.height
    rest_pose = Pose(rig.rest_rotations, rig.standing_root)
    t_pose = HumanoidAdapter(rig).from_humanoid(Pose(T_POSE, quat.Y))
    width = 2.3 * np.abs(_compute_positions(rig, rest_pose)["leftHand"][0]) + 2.3 * rig.body.hand_length
    centre = quat.Y * (rig.surface.points[:, 1].max() - height / 2)
    camera = OrthographicCamera(quat.IDENTITY, centre, max(1.15 * height, width), _PANEL_PIXELS)
    top_row = [
        _render_skeleton(renderer, rig, rest_pose, camera, "Rest pose and mapped bones"),
        _render_surface(renderer, rig, rest_pose, is_side_view=False),
        _render_surface(renderer, rig, rest_pose, is_side_view=True),
    ]
    bottom_row = [
        _render_skeleton(renderer, rig, t_pose, camera._replace(view_size=1.25 * height), "As a T-pose"),
        *(_render_hand(renderer, rig, t_pose, side) for side in humanoid.SIDES),
    ]
    return tile_images([top_row, bottom_row])


def _compute_positions(rig: Rig, pose: Pose) -> dict[str, Array]:
    """Return the canonical points' positions by name, in canonical axes and relative to the hips."""
    positions = rig.world_points(pose.rotations, np.zeros(3))
    return {name: quat.rotate(rig.upright, position) for name, position in positions.items()}


def _render_surface(renderer: AvatarRenderer, rig: Rig, pose: Pose, is_side_view: bool) -> Image.Image:
    top, bottom = rig.surface.points[:, 1].max(), rig.body.hip_level
    rotation = quat.from_axis_angle(quat.Y, np.radians(80 if is_side_view else 0))
    camera = OrthographicCamera(rotation, quat.Y * (top + bottom) / 2, 1.2 * (top - bottom), _PANEL_PIXELS)
    panel = renderer.render_view(pose, camera)
    _draw_title(panel, "Body surface, from the side" if is_side_view else "Body surface")
    labels = {
        index: name for name, index in NAMED_SURFACE_POINTS.items() if (name == "cheek") != is_side_view
    }
    is_visible = quat.rotate(rotation, rig.surface.normals)[:, 2] > -0.2
    for index in np.flatnonzero(is_visible).tolist():
        _draw_point(panel, camera.to_pixels(rig.surface.points[index]), _POINT_COLOUR, labels.get(index, ""))
    return panel


def _render_hand(renderer: AvatarRenderer, rig: Rig, t_pose: Pose, side: str) -> Image.Image:
    positions, sign = _compute_positions(rig, t_pose), humanoid.SIDE_SIGN[side]
    rotation = quat.multiply(
        quat.from_axis_angle(quat.Z, sign * np.pi / 2), quat.from_axis_angle(quat.X, np.pi / 2)
    )
    centre = positions[side + "Hand"] + quat.X * sign * rig.body.hand_length / 2
    camera = OrthographicCamera(rotation, centre, 1.6 * rig.body.hand_length, _PANEL_PIXELS)
    panel = _render_skeleton(renderer, rig, t_pose, camera, f"Back of the {side} hand, straightened")
    for finger in FINGERS:
        if (tip := positions.get(f"{side}{finger}Tip")) is not None:
            _draw_point(panel, camera.to_pixels(tip), _POINT_COLOUR, finger.lower())
    return panel


def _render_skeleton(
    renderer: AvatarRenderer, rig: Rig, pose: Pose, camera: OrthographicCamera, title: str
) -> Image.Image:
    panel, positions = renderer.render_view(pose, camera), _compute_positions(rig, pose)
    _draw_title(panel, title)
    for name, position in positions.items():
        parent = next(
            (positions[bone] for bone in humanoid.list_ancestors(name) if bone in positions), position
        )
        ImageDraw.Draw(panel).line([*camera.to_pixels(parent), *camera.to_pixels(position)], _BONE_COLOUR)
        _draw_point(panel, camera.to_pixels(position), _BONE_COLOUR)
    return panel


def _draw_title(panel: Image.Image, title: str) -> None:
    ImageDraw.Draw(panel).text((8, 6), title, "black", ImageFont.load_default(15))


def _draw_point(panel: Image.Image, pixel: Array, colour: tuple[int, int, int], label: str = "") -> None:
    canvas = ImageDraw.Draw(panel)
    canvas.ellipse([*(pixel - 2), *(pixel + 2)], colour)
    canvas.text((pixel[0] + 5, pixel[1] - 4), label, colour, ImageFont.load_default(13), "lm")
