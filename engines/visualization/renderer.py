"""A software renderer for a posed, skinned rig. It needs no display or GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from engines.common.types import Array
from engines.evaluation.depth_maps import generate_fragments
from engines.evaluation.skinning import compute_joint_matrices
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.humanoid import INDEX
from engines.motion.rig import Rig
from engines.visualization.mannequin import build_mannequin

_BACKGROUND_COLOUR, _BODY_COLOUR = (255, 255, 255), (190, 196, 205)
_HAND_COLOURS = {"left": (86, 160, 233), "right": (240, 160, 50)}
_LIGHT_DIRECTION = quat.normalize(np.array([-0.35, 0.5, 0.8]))
_SUPERSAMPLING = 2
_CANDIDATES_PER_BATCH = 200_000  # Pixels in the triangles' bounding boxes. It bounds a close-up's memory.
_HAND_VIEW_SIZE = 1.8  # In hand lengths.
_OUTLINE_DEPTH = 0.02  # A depth discontinuity above this fraction of the view size is drawn as an outline.


class OrthographicCamera(NamedTuple):
    """A square view of side `view_size` around `centre`, in canonical axes and relative to the hips."""

    rotation: Array
    centre: Array
    view_size: float
    pixels: int

    def to_view_space(self, points: Array) -> Array:
        """Transform `points` [..., 3] so that the visible x and y range from -0.5 to 0.5."""
        return quat.rotate(self.rotation, points - self.centre) / self.view_size

    def to_pixels(self, points: Array) -> Array:
        """Project `points` [..., 3] to pixel coordinates [..., 2], with the origin at the top left."""
        return _to_screen_space(self.to_view_space(points), self.pixels)


class AvatarRenderer:
    """Renders `rig` with its mesh, or as a mannequin if it has none."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._adapter = rig, HumanoidAdapter(rig)
        self._mesh = mesh = rig.mesh or build_mannequin(rig)
        self._weights = mesh.weights / mesh.weights.sum(axis=1, keepdims=True)
        bone_colours = np.tile(np.array(_BODY_COLOUR, float), (len(humanoid.BONES) + 1, 1))
        for side, colour in _HAND_COLOURS.items():
            bone_colours[humanoid.get_indices(humanoid.list_hand_bones(side))] = colour
        self._vertex_colours = np.einsum("vi,vic->vc", self._weights, bone_colours[rig.owners[mesh.joints]])

    def render_views(self, pose: Pose, yaw_degrees: Sequence[float] = (0,), pixels: int = 280) -> Image.Image:
        """Return a row of views of the upper body in the local `pose`, each `pixels` square.

        There is a view for each of `yaw_degrees`, where 0 faces the chest.
        """
        rig = self._rig
        heading = self._compute_heading(pose)
        top, bottom = rig.surface.points[:, 1].max(), rig.body.hip_level
        view_size = max(1.3 * (top - bottom), 1.6 * rig.body.arm_length)
        forward_offset = quat.rotate(quat.from_axis_angle(quat.Y, heading), quat.Z * view_size / 8)
        centre = quat.Y * (top + bottom) / 2 + forward_offset
        rotations = quat.from_axis_angle(quat.Y, np.radians(yaw_degrees) - heading)
        cameras = [OrthographicCamera(rotation, centre, view_size, pixels) for rotation in rotations]
        return tile_images([[self.render_view(pose, camera) for camera in cameras]])

    def render_hand(self, pose: Pose, side: str, pixels: int = 280) -> Image.Image:
        """Return a close view, `pixels` square, of the hand on `side` in the local `pose`, from the front."""
        points = self._rig.world_points(pose.rotations, np.zeros(3))
        centre = np.mean([points[name] for name in humanoid.list_hand_points(side) if name in points], axis=0)
        rotation = quat.from_axis_angle(quat.Y, -self._compute_heading(pose))
        view_size = _HAND_VIEW_SIZE * self._rig.body.hand_length
        return self.render_view(
            pose, OrthographicCamera(rotation, quat.rotate(self._rig.upright, centre), view_size, pixels)
        )

    def render_view(self, pose: Pose, camera: OrthographicCamera) -> Image.Image:
        """Return the image of the local `pose` through `camera`."""
        vertices = camera.to_view_space(self._skin_vertices(pose))
        image = rasterize_mesh(
            vertices, self._mesh.triangles, self._vertex_colours, camera.pixels * _SUPERSAMPLING
        )
        return Image.fromarray(image).reduce(_SUPERSAMPLING)

    def _compute_heading(self, pose: Pose) -> float:
        """Return the chest's rotation about Y in the local `pose`, in radians."""
        forward = quat.rotate(self._adapter.to_humanoid(pose).rotations[INDEX["upperChest"]], quat.Z)
        return float(np.arctan2(forward[0], forward[2]))

    def _skin_vertices(self, pose: Pose) -> Array:
        """Return the vertices [V, 3] in `pose`, upright and relative to the hips."""
        joint_matrices = compute_joint_matrices(self._rig, pose.rotations)
        matrices = np.einsum("vi,virc->vrc", self._weights, joint_matrices[self._mesh.joints])
        return np.einsum("vr,vrc->vc", self._mesh.vertices, matrices[:, :3]) + matrices[:, 3]


def tile_images(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Return one image with the equally sized images of `rows` in a grid."""
    return Image.fromarray(np.vstack([np.hstack([np.asarray(image) for image in row]) for row in rows]))


def _to_screen_space(points: Array, size: int) -> Array:
    return (points[..., :2] * [1, -1] + 0.5) * size


def rasterize_mesh(vertices: Array, triangles: Array, colours: Array, size: int) -> Array:
    """Return the RGB image [size, size, 3] of the view-space `vertices` [V, 3], seen from +Z."""
    a, b, c = vertices[triangles.T]
    face_normals = np.cross(b - a, c - a)
    normals = np.stack(
        [
            np.bincount(triangles.ravel(), np.repeat(component, 3), len(vertices))
            for component in face_normals.T
        ],
        axis=1,
    )
    lit_colours = colours * (0.35 + 0.65 * np.abs(quat.normalize(normals) @ _LIGHT_DIRECTION))[:, None]
    triangles = triangles[np.abs(face_normals[:, 2]) > 1e-12]
    corners = _to_screen_space(vertices, size)[triangles]
    candidate_counts = (np.ptp(corners.clip(0, size), axis=1) + 1).prod(axis=1)
    batch_indices = np.cumsum(candidate_counts) // _CANDIDATES_PER_BATCH
    image = np.tile(np.array(_BACKGROUND_COLOUR, float), (size * size, 1))
    depth_buffer = np.full(size * size, -9.0)
    for batch in np.split(np.arange(len(triangles)), np.flatnonzero(np.diff(batch_indices)) + 1):
        pixel_indices, triangle_indices, barycentric = generate_fragments(corners[batch], size)
        vertex_indices = triangles[batch[triangle_indices]]
        depths = np.vecdot(barycentric, vertices[vertex_indices, 2])
        np.maximum.at(depth_buffer, pixel_indices, depths)
        is_visible = depths == depth_buffer[pixel_indices]
        image[pixel_indices[is_visible]] = np.einsum(
            "pi,pic->pc", barycentric[is_visible], lit_colours[vertex_indices[is_visible]]
        )
    depth_gradient = np.hypot(*np.gradient(depth_buffer.reshape(size, size)))
    brightness = np.where(depth_gradient > _OUTLINE_DEPTH / 2, 0.45, 1)
    return (image.reshape(size, size, 3) * brightness[..., None]).astype(np.uint8)
