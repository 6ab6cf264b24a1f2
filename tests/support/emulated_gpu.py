"""The GPU runner on host memory, so that its logic is tested without a GPU."""

import ctypes

import numpy as np
import onnxruntime

from engines.backends.gpu.runner import GpuBackend


def view_memory(address, shape, dtype):
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * byte_count).from_address(address), dtype).reshape(shape)


class EmulatedDevice:
    """Has `CudaDevice`'s methods. As on a GPU, enqueued work has not run until `synchronize`."""

    name, compute_capability = "emulated GPU", (0, 0)

    def __init__(self):
        self.chunks, self.synchronize_count = [], 0
        self._queue, self._graphs = [], []

    def make_current(self):
        pass

    def allocate_memory(self, byte_count):
        self.chunks.append(np.full(byte_count, 0xFF, np.uint8))  # NaN as a float, and -1 as an index
        return self.chunks[-1].ctypes.data

    allocate_mapped_memory = allocate_memory

    def enqueue(self, work):
        self._queue.append(work)

    def upload_array(self, address, array):
        staged = array.tobytes()
        self.enqueue(lambda: ctypes.memmove(address, staged, len(staged)))

    def copy_rows(self, grid, table, row_stride, columns, is_scatter):
        def copy():
            for row in range(grid[0]):
                tensors = view_memory(table + row * row_stride, grid[1], np.uint64).tolist()
                buffers = view_memory(columns, (grid[1], 2), np.uint64).tolist()
                for tensor, (buffer, row_bytes) in zip(tensors, buffers, strict=True):
                    if tensor:
                        addresses = tensor, buffer + row * row_bytes
                        ctypes.memmove(*(addresses if is_scatter else addresses[::-1]), row_bytes)

        self.enqueue(copy)

    def capture_graph(self, enqueue):
        queue, self._queue = self._queue, []
        enqueue()
        self._graphs.append(self._queue)
        self._queue = queue
        return len(self._graphs) - 1

    def launch_graph(self, handle):
        self._queue += self._graphs[handle]

    def synchronize(self):
        self.synchronize_count += 1
        queue, self._queue = self._queue, []
        for work in queue:
            work()


class EmulatedGpuBackend(GpuBackend):
    """Its engines are ONNX Runtime sessions. `launches` lists each one's (model, batch size) as it runs."""

    name = "emulated"

    def __init__(self, precision="fp32"):
        super().__init__(EmulatedDevice(), None, None, precision)
        self.launches, self.is_loading = [], False

    def load_function(self, model, signature):
        """Return a function from `model`'s inputs to its outputs."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.graph_path, options)
        names = [tensor.name for tensor in signature.inputs]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    def get_launcher(self, model):
        self.is_loading = True  # Warm-up runs are skipped, for speed.
        try:
            return super().get_launcher(model)
        finally:
            self.is_loading = False

    def build_engine(self, model, signature):
        function, input_count = self.load_function(model, signature), len(signature.inputs)

        def bind(batch_size, addresses):
            buffers = [
                view_memory(address, (batch_size, *tensor.shape), tensor.dtype)
                for tensor, address in zip(signature.tensors, addresses, strict=True)
            ]

            def run():
                if not self.is_loading:
                    self.launches.append((model, batch_size))
                    for output, result in zip(
                        buffers[input_count:], function(buffers[:input_count]), strict=True
                    ):
                        output[:] = result

            return lambda: self.device.enqueue(run)

        return bind
