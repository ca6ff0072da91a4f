"""Recording a step's kernel launches once and replaying them without the Python around them.

On CUDA that is a graph. On the CPU it is a list of kernels with their buffers bound, which compiled code runs.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.backend import backend_for

SCRATCH = 1 << 22  # floats that one layer of a recorded step can write without taking new memory


class _Tape:
    """Launches in order. Their outputs lie in two buffers that alternate from layer to layer."""

    def __init__(self, buffers: list[Tensor]) -> None:
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self.buffers, self.used = buffers, 0


_tape: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def launch(function: Callable[..., Any], *args: Any) -> None:
    """Call a function that writes its result into its arguments, and record it if a step is being recorded."""
    function(*args)
    tape = _tape.get()
    if tape is not None:
        tape.calls.append((function, args))


def fresh(*shape: int) -> Tensor:
    """Room for a CPU kernel's float32 output. In a recorded step it lasts until the second `next_layer` from now."""
    tape, size = _tape.get(), math.prod(shape)
    if tape is None or tape.used + size > SCRATCH:
        return torch.empty(shape)
    start, tape.used = tape.used, tape.used + size + -size % 16
    return tape.buffers[0][start : start + size].view(shape)


def fresh_array(*shape: int) -> np.ndarray:
    """The same, for what only kernels read."""
    return np.empty(shape, np.float32) if _tape.get() is None else fresh(*shape).numpy()


def next_layer() -> None:
    if (tape := _tape.get()) is not None:
        tape.buffers, tape.used = tape.buffers[::-1], 0


def dense(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor` itself if it is contiguous and of that type, otherwise a copy that replays too."""
    if tensor.is_contiguous() and dtype in (None, tensor.dtype):
        return tensor
    copy = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=tensor.device)
    launch(copy.copy_, tensor)
    return copy


class _Recording(NamedTuple):
    buffers: list[Tensor | None]
    replay: Callable[[], None]
    result: Tensor


class Replayer:
    """Runs steps, replaying each when its shapes recur. A graph is costly, so it waits for the second time.

    A step may use only this package's operations, views and `launch`, and running it twice must do
    no more than running it once.
    """

    MAX_RECORDINGS = 192

    def __init__(self) -> None:
        self._recordings: OrderedDict[Hashable, _Recording | None] = OrderedDict()
        self._buffers: list[Tensor] = []

    def __deepcopy__(self, memo: Any) -> "Replayer":
        return Replayer()  # recordings point at the original's weights

    def __call__(
        self,
        step: Callable[..., Tensor],
        inputs: Sequence[Any],
        resident: Sequence[Tensor | None] = (),
        name: Hashable = None,
    ) -> Tensor:
        """Return step(*inputs), for inputs that are tensors or None.

        Inputs are copied into fixed buffers. The step may also use the `resident` tensors, such as a
        cache, where they lie. `name` stands for everything else that the step depends on.
        """
        device = inputs[0].device
        backend = backend_for(device)
        if torch.is_grad_enabled() or _tape.get() is not None or not (backend == "cpu" or device.type == "cuda"):
            return step(*inputs)
        places = [(x.data_ptr(), x.shape) for x in resident if x is not None]
        key = (name, backend, *places, *[x if x is None else x.shape for x in inputs])
        if key not in self._recordings:
            self._recordings[key] = None
            if len(self._recordings) > self.MAX_RECORDINGS:
                self._recordings.popitem(last=False)
            if device.type == "cuda":
                return step(*inputs)
        self._recordings.move_to_end(key)
        recording = self._recordings[key]
        with torch.inference_mode():
            if recording is None:
                buffers = [x if x is None else x.clone(memory_format=torch.contiguous_format) for x in inputs]
                record = _record_graph if device.type == "cuda" else self._record_tape
                self._recordings[key] = recording = _Recording(buffers, *record(lambda: step(*buffers)))
            else:
                for buffer, x in zip(recording.buffers, inputs, strict=True):
                    if buffer is not None:
                        buffer.copy_(x)
                recording.replay()
        return recording.result.clone()

    def _record_tape(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        if not self._buffers:  # NumPy's memory is not taken until it is written
            blocks = [np.empty(SCRATCH + 16, np.float32) for _ in range(2)]
            self._buffers = [torch.from_numpy(block[-block.ctypes.data % 64 // 4 :]) for block in blocks]
        with _recording(self._buffers) as tape:
            result = step()
        from inweave.kernels.cpu.threads import merged

        calls = list(merged(tape.calls))

        def replay() -> None:
            for function, args in calls:
                function(*args)

        return replay, result


@contextmanager
def _recording(buffers: list[Tensor]) -> Iterator[_Tape]:
    """Collect launches. A step nested in the one being recorded runs plainly."""
    token = _tape.set(tape := _Tape(buffers))
    try:
        yield tape
    finally:
        _tape.reset(token)


def _record_graph(step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    graph = torch.cuda.CUDAGraph()
    with _recording([]):
        step()  # compiles for these very buffers, which must not happen during capture
        with torch.cuda.graph(graph):
            result = step()
    graph.replay()
    return graph.replay, result
