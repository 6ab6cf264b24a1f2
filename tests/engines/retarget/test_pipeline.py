import gc
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import signcast
from engines.backends.interface import SHIPPED_STYLE_WEIGHTS, SHIPPED_WEIGHTS, get_graph_path
from engines.procedural.bodies import generate_random_rig
from engines.retarget.frame_stages import JOINT_CAPACITIES, select_joint_capacity
from engines.training.export_adapters import export_adapter
from signcast import Clip, FormatError, MotionError, Pose, Retargeter, Rig, retarget
from tests.engines.motion.test_twist import build_convention_rig
from tests.support.batches import step_batch
from tests.support.copying import copy_rotations
from tests.support.rigs import compute_max_angle_degrees, slice_clip


def add_joints(clip, ancestor_count=0, leaf_count=0):
    """Return `clip` under a chain of rotating joints, and with more joints on its hips."""
    rig, rng = clip.rig, np.random.default_rng(0)
    extended = Rig(
        [*(f"group{n}" for n in range(ancestor_count)), *rig.names, *(f"prop{n}" for n in range(leaf_count))],
        [
            *range(-1, ancestor_count - 1),
            *np.add(rig.parents, ancestor_count),
            *[ancestor_count] * leaf_count,
        ],
        np.vstack([np.zeros((ancestor_count, 3)), rig.offsets, np.zeros((leaf_count, 3))]),
        bones={bone: joint + ancestor_count for bone, joint in rig.bones.items()},
        ends={joint + ancestor_count: end for joint, end in rig.ends.items()},
    )
    ancestors = np.tile([0, np.sin(0.01), 0, np.cos(0.01)], (len(clip), ancestor_count, 1))
    leaves = rng.normal(size=(len(clip), leaf_count, 4))
    leaves /= np.linalg.norm(leaves, axis=-1, keepdims=True)
    return Clip(extended, clip.fps, np.hstack([ancestors, clip.rotations, leaves]), clip.root)


@pytest.mark.parametrize("convention", ["Unreal 4", "Daz", "SMPL-X"])
def test_frame_by_frame_output_matches_clip_output(short, avatar, convention):
    clip = retarget(slice_clip(short, 0, 12), build_convention_rig(convention))
    retargeter, whole = Retargeter(clip.rig, avatar), retarget(clip, avatar)
    rotations, roots = zip(*map(retargeter.step, clip.rotations, clip.root, strict=True), strict=True)
    np.testing.assert_array_equal(rotations, whole.rotations)
    np.testing.assert_array_equal(roots, whole.root)


@pytest.mark.parametrize(
    ("ancestor_count", "leaf_count", "capacity"),
    [(15, 0, 128), (0, 76, 128), (0, 77, 512), (30, 0, 512), (200, 0, 2048), (0, 1996, 2048)],
)
def test_graphs_equal_the_numpy_adapters_at_any_size_and_depth(
    short, avatar, ancestor_count, leaf_count, capacity
):
    clip = add_joints(slice_clip(short, 0, 3), ancestor_count, leaf_count)
    assert select_joint_capacity(clip.rig) == capacity
    for source, target in ((clip, avatar), (slice_clip(short, 0, 3), clip.rig)):
        result, expected = retarget(source, target, "copy"), copy_rotations(source, target)
        assert compute_max_angle_degrees(result.rotations, expected.rotations) < 0.002
        np.testing.assert_allclose(result.root, expected.root, atol=1e-6 / target.metres_per_unit)
    assert compute_max_angle_degrees(retarget(clip, clip.rig).rotations, clip.rotations) < 0.01


@pytest.mark.parametrize("backend_name", ["onnx", "onnxruntime"])
def test_streams_of_a_mixed_batch_are_independent(short, avatar, backend_name):
    backend, clip = signcast.load_backend(name=backend_name), slice_clip(short, 0, 8)
    cases = [
        (avatar, "full", None),
        (add_joints(clip, 0, 200).rig, "full", "calm"),
        (clip.rig, "copy", "shy"),
    ]
    pipelines = [
        Retargeter(clip.rig, rig, method, backend=backend, style=style) for rig, method, style in cases
    ]
    for pose in map(Pose, clip.rotations, clip.root, strict=True):
        results = step_batch(pipelines, pose, 1 / clip.fps)
    for pipeline, result in zip(pipelines, results, strict=True):
        assert compute_max_angle_degrees(result.rotations, pipeline.run(clip).rotations[-1]) < 0.01


def test_threads_can_retarget_at_the_same_time(signing):
    avatars = [generate_random_rig(np.random.default_rng(seed)) for seed in range(4)]
    with ThreadPoolExecutor(len(avatars)) as pool:
        results = list(pool.map(retarget, [signing] * len(avatars), avatars))
    for rig, result in zip(avatars, results, strict=True):
        np.testing.assert_array_equal(result.rotations, retarget(signing, rig).rotations)


def test_rejected_frame_leaves_the_state_unchanged(short, avatar):
    retargeter = Retargeter(short.rig, avatar)
    for rotations, root in zip(short.rotations, short.root, strict=True):
        with pytest.raises(MotionError, match="NaN"):
            retargeter.step(rotations * np.nan, root)
        pose = retargeter.step(rotations, root)
    np.testing.assert_array_equal(pose.rotations, retarget(short, avatar).rotations[-1])


def test_slot_is_freed_without_the_garbage_collector(short, avatar):
    retargeter = Retargeter(short.rig, avatar, style="calm")
    retargeter.step(short.rotations[0], short.root[0])
    slot = weakref.ref(retargeter.slot)
    gc.disable()
    try:
        del retargeter
        assert slot() is None
    finally:
        gc.enable()


def test_graph_of_the_other_network_is_rejected(short, avatar, tmp_path):
    weights = shutil.copy(SHIPPED_WEIGHTS, tmp_path / "mine.safetensors")
    shutil.copy(get_graph_path(SHIPPED_WEIGHTS, "prepare"), get_graph_path(weights, "prepare"))
    shutil.copy(get_graph_path(SHIPPED_STYLE_WEIGHTS, "frame"), get_graph_path(weights, "frame"))
    with pytest.raises(FormatError, match=r"mine\.frame\.onnx: not a graph for this stage"):
        retarget(short, avatar, backend=signcast.load_backend(weights))


@pytest.mark.parametrize(
    ("name", "capacity"),
    [("style_blend", None), *((n, c) for n in ("source", "avatar") for c in JOINT_CAPACITIES)],
)
def test_shipped_adapter_graph_is_exported_from_the_current_code(name, capacity):
    def describe_graph(data):
        graph = onnx.load_from_string(data).graph
        return [node.op_type for node in graph.node], sorted(tensor.raw_data for tensor in graph.initializer)

    model, exported = export_adapter(name, capacity)
    assert describe_graph(exported) == describe_graph(model.graph_path.read_bytes())
