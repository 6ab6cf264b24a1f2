"""Reads the animations of a glTF or VRMA file."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from engines.common.types import Array
from engines.formats.animation_selection import select_concurrent_animations
from engines.formats.curves import Curve, compute_frame_times
from engines.formats.gltf.document import Document
from engines.formats.gltf.gaze import add_gaze_weights
from engines.formats.gltf.schema import Node, Sampler, Target
from engines.formats.scene import NO_ANIMATION, Animation, compose_matrices
from engines.motion import quaternion as quat

STANDALONE_KEY = "signcastStandalone"
"""In an animation's `extras`: it is complete, so no other animation plays with it."""
_WIDTHS = {"translation": 3, "rotation": 4, "scale": 3}
_NODE_POINTER = re.compile(r"/nodes/([0-9]{1,9})/(translation|rotation|scale|weights)")
_MIN_VALUE_RANGE = 1e-4


class _SlerpCurve(Curve):
    """A curve of quaternions with spherical linear interpolation."""

    def evaluate(self, times: Array) -> Array:
        segment, fraction = self.find_segments(times)
        start, end = quat.normalize(self.values[segment]), quat.normalize(self.values[segment + 1])
        return quat.slerp(start, end, fraction)


class GltfAnimationReader:
    """Reads the animation `requested_name` of `document`, or the first, and those that play with it.

    Attributes:
        names: the names of all animations in the file.
        played_names: the names of those that are read.
    """

    def __init__(self, document: Document, requested_name: str | None) -> None:
        self._document, animations = document, document.contents.animations
        self.names = [animation.name or f"animation{index}" for index, animation in enumerate(animations)]
        targets = [
            {_resolve_target(channel.target) for channel in animation.channels} for animation in animations
        ]
        self._selected = select_concurrent_animations(
            self.names, targets, self._read_duration, requested_name
        )
        standalone = [index for index in self._selected if _is_standalone(animations[index].extras)]
        if standalone[:1] == self._selected[:1]:
            self._selected = self._selected[:1]
        else:
            self._selected = [index for index in self._selected if index not in standalone]
        self.played_names = [self.names[index] for index in self._selected]
        self._tracks: dict[int, dict[str, Curve]] = defaultdict(dict)
        self._unsupported_targets: list[str] = []
        self._face_nodes: set[int] = set()
        for animation in (animations[index] for index in self._selected):
            for channel in animation.channels:
                node, path = _resolve_target(channel.target)
                if node is None:
                    self._unsupported_targets.append(path)
                elif path == "weights" and document.contents.nodes[node].mesh is None:
                    self._unsupported_targets.append(f"/nodes/{node}/weights")
                else:
                    self._tracks[node][path] = _read_curve(
                        document, animation.samplers[channel.sampler], path
                    )

    def sample_animation(self) -> Animation:
        """Return the node samplers and face weights, at the body's frame rate if it has baked keys."""
        if not self._tracks:
            return NO_ANIMATION
        curves = [(path, curve) for track in self._tracks.values() for path, curve in track.items()]
        key_times = [curve.times for _, curve in curves]
        time_range = min(times[0] for times in key_times), max(times[-1] for times in key_times)
        if len(self._selected) > 1:
            body_times = [curve.times for path, curve in curves if path != "weights" and len(curve.times) > 2]
            key_times = body_times or key_times
        fps, times = compute_frame_times(key_times, time_range)
        samplers = {
            node: partial(_sample_matrices, self._document.contents.nodes[node], track)
            for node, track in self._tracks.items()
            if track.keys() & _WIDTHS
        }
        return Animation(fps, times, samplers, self._sample_face(times))

    def list_ignored_content(self, skeleton_nodes: Collection[int]) -> dict[str, list[str]]:
        """Return the names of what is not played, by category. Only `skeleton_nodes` move the rig."""
        nodes = self._document.contents.nodes
        return {
            "other animations (select one with --animation)": [
                name for index, name in enumerate(self.names) if index not in self._selected
            ],
            "unsupported animation targets": self._unsupported_targets,
            "motion of nodes outside the skeleton": [
                nodes[node].name or f"node{node}"
                for node, track in self._tracks.items()
                if node not in skeleton_nodes
                and node not in self._face_nodes
                and any(
                    np.ptp(track[path].values, axis=0).max() > _MIN_VALUE_RANGE
                    for path in track.keys() & _WIDTHS
                )
            ],
        }

    def _read_duration(self, index: int) -> float:
        inputs = {sampler.input for sampler in self._document.contents.animations[index].samplers}
        return max((float(self._document.read_accessor(accessor).max()) for accessor in inputs), default=0)

    def _sample_face(self, times: Array) -> dict[str, Array]:
        """Return weights [T] by morph target or VRMA expression name."""
        contents, face = self._document.contents, dict[str, Array]()
        for node, track in self._tracks.items():
            if "weights" in track and (mesh := contents.nodes[node].mesh) is not None:
                columns = self._sample_curve(track["weights"], times).T
                for name, weights in zip(contents.meshes[mesh].target_names, columns, strict=True):
                    # Meshes may have targets of the same name, of which only one is animated.
                    if name not in face or not np.abs(weights).max() < np.abs(face[name]).max():
                        face[name] = weights
        if vrma := contents.extensions.VRMC_vrm_animation:
            for name, expression in (vrma.expressions.preset | vrma.expressions.custom).items():
                if curve := self._tracks.get(expression.node, {}).get("translation"):
                    face[name] = self._sample_curve(curve, times)[:, 0].clip(0, 1)
                    self._face_nodes.add(expression.node)
            if curve := self._tracks.get(vrma.look_at.node, {}).get("rotation"):
                face = add_gaze_weights(face, self._sample_curve(curve, times))
                self._face_nodes.add(vrma.look_at.node)
        return face

    def _sample_curve(self, curve: Curve, times: Array) -> Array:
        self._document.budget.charge_numbers(len(times) * curve.values.shape[1])
        return curve.evaluate(times)


def _resolve_target(target: Target) -> tuple[int | None, str]:
    """Return the node index and its property, or else None and the KHR_animation_pointer path."""
    if target.node is not None and target.path != "pointer":
        return target.node, target.path
    pointer = target.extensions.KHR_animation_pointer.pointer or target.path
    match = _NODE_POINTER.fullmatch(pointer)
    return (int(match[1]), match[2]) if match else (None, pointer)


def _is_standalone(extras: object) -> bool:
    return isinstance(extras, dict) and extras.get(STANDALONE_KEY) is True


def _read_curve(document: Document, sampler: Sampler, path: str) -> Curve:
    times = document.read_accessor(sampler.input)[:, 0].astype(float)
    is_cubic = sampler.interpolation == "CUBICSPLINE"
    # A cubic key is its incoming tangent, its value and its outgoing tangent.
    shape = len(times), 3 if is_cubic else 1, _WIDTHS.get(path, -1)
    keys = document.read_accessor(sampler.output).astype(float).reshape(shape)
    curve = Curve.from_keys(times, keys[:, int(is_cubic)], is_step=sampler.interpolation == "STEP")
    if is_cubic:
        return replace(curve, start_slopes=keys[:-1, 2], end_slopes=keys[1:, 0])
    return _SlerpCurve(**vars(curve)) if path == "rotation" and len(times) > 1 else curve


def _sample_matrices(node: Node, track: dict[str, Curve], times: Array) -> Array:
    """Return the local matrices [T, 4, 4] of `node` at `times`, with the curves in `track` applied."""
    values = (
        track[path].evaluate(times) if path in track else np.array(getattr(node, path), float)
        for path in _WIDTHS
    )
    return compose_matrices(*values)
