"""The runner's slots, pooling and padding: on an emulated device, and with `-m gpu` on a real one."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from engines.backends.export import export_onnx
from engines.backends.gpu.memory_pool import CHUNK_BYTES, MemoryPool
from engines.backends.interface import ModelSpec, Stage
from engines.common.errors import FormatError
from tests.support.emulated_gpu import EmulatedDevice, EmulatedGpuBackend
from tests.support.gpu import create_gpu_backend_or_skip

WIDTH = 700  # More than one pass of the copy kernel's threads, and not a multiple of them.
REVERSED = np.arange(WIDTH)[::-1]


class PermutingAccumulator(torch.nn.Module):
    def forward(self, values, indices, total):
        permuted = values.gather(1, indices.long())
        return permuted, total + permuted[:, :3]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("graphs") / "accumulator.onnx"
    inputs = {
        "values": torch.zeros(2, WIDTH),
        "indices": torch.zeros(2, WIDTH, dtype=torch.int32),
        "total": torch.zeros(2, 3),
    }
    path.write_bytes(export_onnx(PermutingAccumulator().eval(), inputs, ["permuted", "next_total"]))
    return ModelSpec(path, PermutingAccumulator)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return (
        EmulatedGpuBackend() if request.param == "emulated" else create_gpu_backend_or_skip(request, "cuda")
    )


def create_stream(backend, model, offset):
    """Return a slot that reverses `offset + arange(WIDTH)`, and its mapped tensors by name."""
    slot = backend.allocate_slot()
    sizes = {"values": WIDTH, "permuted": WIDTH, "total": 3}
    mapped = {name: slot.map_tensor(name, size) for name, size in sizes.items()}
    slot.write_tensors({"indices": REVERSED, "values": offset + np.arange(WIDTH, dtype=float)})
    slot.bind_stages([Stage(0, model, {"next_total": "total"})])
    return slot, mapped


@pytest.mark.parametrize("slot_count", [1, 4, 5, 17, 256, 600])
def test_each_slot_gets_its_own_result_and_state_at_any_batch_size(backend, model, slot_count):
    streams = [create_stream(backend, model, offset) for offset in range(slot_count)]
    slots = [slot for slot, _ in streams]
    backend.run_batch(slots)
    backend.run_batch(slots[::-1])
    for offset, (_, mapped) in enumerate(streams):
        np.testing.assert_array_equal(mapped["permuted"], offset + REVERSED)
        np.testing.assert_array_equal(mapped["total"], 2 * (offset + REVERSED[:3]))


def test_padding_does_not_run_the_slots_of_an_earlier_batch(backend, model):
    streams = [create_stream(backend, model, 0) for _ in range(3)]
    backend.run_batch([slot for slot, _ in streams])
    backend.run_batch([streams[0][0]])
    assert [mapped["total"][0] / REVERSED[0] for _, mapped in streams] == [2, 1, 1]


def test_stages_run_in_order_even_with_the_same_model(backend, model):
    slot, mapped = create_stream(backend, model, 0)
    slot.write_tensors({"reversed": np.zeros(WIDTH)})
    first = Stage(0, model, {"permuted": "reversed", "next_total": "total"})
    slot.bind_stages([Stage(1, model, {"values": "reversed", "next_total": "total"}), first])
    backend.run_batch([slot])
    np.testing.assert_array_equal(mapped["permuted"], np.arange(WIDTH))


def test_another_thread_can_rewrite_a_constant_and_run_a_batch(backend, model):
    slot, mapped = create_stream(backend, model, 0)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(slot.write_tensors, {"indices": np.full(WIDTH, 7)}).result()
        executor.submit(backend.run_batch, [slot]).result()
    np.testing.assert_array_equal(mapped["permuted"], 7)


def test_a_missing_or_missized_tensor_is_rejected_and_the_stages_stay_bound(backend, model):
    slot, mapped = create_stream(backend, model, 0)
    with pytest.raises(FormatError, match=r"'next_total' of 3 elements.* has none"):
        slot.bind_stages([Stage(0, model, {})])
    with pytest.raises(FormatError, match=r"'next_total' of 3 elements.* has 700"):
        slot.bind_stages([Stage(0, model, {"next_total": "values"})])
    with pytest.raises(ValueError, match="'indices' has 700 elements, not 1"):
        slot.write_tensors({"indices": np.zeros(1, int)})
    backend.run_batch([slot])
    np.testing.assert_array_equal(mapped["permuted"], REVERSED)


def test_a_mapped_array_is_reused_only_after_its_last_view_is_dropped(backend):
    view = backend.allocate_slot().map_tensor("pose", 8)[:4]
    view[:], address = 1, view.ctypes.data
    gc.collect()
    other = backend.allocate_slot().map_tensor("pose", 8)
    assert other.ctypes.data != address
    del view
    reused = backend.allocate_slot().map_tensor("pose", 8)
    assert reused.ctypes.data == address
    assert not reused.any()


@pytest.mark.parametrize(("slot_count", "batch_sizes"), [(1, [4]), (16, [16]), (17, [64]), (260, [256, 4])])
def test_a_batch_is_padded_to_the_next_size_and_synchronizes_once(model, slot_count, batch_sizes):
    backend = EmulatedGpuBackend()
    slots = [create_stream(backend, model, 0)[0] for _ in range(slot_count)]
    backend.device.synchronize_count = 0
    backend.run_batch(slots)
    assert [size for _, size in backend.launches] == batch_sizes
    assert backend.device.synchronize_count == len(batch_sizes)


def test_streams_that_end_return_their_memory_without_the_garbage_collector(model):
    backend = EmulatedGpuBackend()
    gc.disable()
    try:
        for _ in range(40):
            slot, _ = create_stream(backend, model, 0)
            slot.write_tensors({"large": np.zeros(CHUNK_BYTES // 32)})
            backend.run_batch([slot])
    finally:
        gc.enable()
    assert len(backend.device.chunks) == 2


def test_the_pool_grows_by_chunks_and_its_blocks_do_not_overlap():
    device = EmulatedDevice()
    pool = MemoryPool(device.allocate_memory)
    blocks = [pool.allocate_block(count) for count in (1, 300, CHUNK_BYTES - 256, CHUNK_BYTES + 1, 1)]
    for index, block in enumerate(blocks):
        np.asarray(block).fill(index)
    assert all((np.asarray(block) == index).all() for index, block in enumerate(blocks))
    assert blocks[1].address - blocks[0].address == 256
    assert len(device.chunks) == 4


def test_the_copy_kernel_assembles():
    nvjitlink = pytest.importorskip("cuda.bindings.nvjitlink")
    pytest.importorskip("nvidia.cu13")
    from engines.backends.gpu.device import KERNEL_PATH

    source, linker = KERNEL_PATH.read_bytes(), nvjitlink.create(1, ["-arch=sm_75"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), KERNEL_PATH.name)
    nvjitlink.complete(linker)
    assert nvjitlink.get_linked_cubin_size(linker) > 0
    nvjitlink.destroy(linker)
