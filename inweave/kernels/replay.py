"""Recording a step's kernel launches once and replaying them without the Python around them.

On CUDA that is a graph. On the CPU it is a list of compiled calls with their buffers bound.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from inweave.kernels.backend import backend_for

Tape = list[tuple[Callable[..., Any], tuple[Any, ...]]]
_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


def launch(function: Callable[..., Any], *args: Any) -> None:
    """Call a function that writes its result into its arguments, and record it if a step is being recorded."""
    function(*args)
    tape = _tape.get()
    if tape is not None:
        tape.append((function, args))


def dense(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor` itself if it is contiguous and of that type, otherwise a copy that replays too."""
    if tensor.is_contiguous() and dtype in (None, tensor.dtype):
        return tensor
    copy = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=tensor.device)
    launch(copy.copy_, tensor)
    return copy


class Replayer:
    """Runs `step(*inputs, *resident)`, replaying it from the second time that its shapes recur.

    The step may use only this package's operations, views and `launch`, and running it twice must
    do no more than running it once. Inputs are copied into fixed buffers. Resident tensors, such as
    a cache, are used where they lie. The result is valid until the next call.
    """

    MAX_RECORDINGS = 256

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._recordings: OrderedDict[Any, tuple[list[Tensor], Callable[[], None], Tensor] | None] = OrderedDict()

    def __call__(self, inputs: Sequence[Tensor], resident: Sequence[Tensor] = ()) -> Tensor:
        device = inputs[0].device
        backend = backend_for(device)
        if torch.is_grad_enabled() or _tape.get() is not None or not (backend == "cpu" or device.type == "cuda"):
            return self._step(*inputs, *resident)
        key = (backend, *(x.shape for x in inputs), *((x.data_ptr(), x.shape) for x in resident))
        if key not in self._recordings:
            self._recordings[key] = None
            if len(self._recordings) > self.MAX_RECORDINGS:
                self._recordings.popitem(last=False)
            return self._step(*inputs, *resident)
        self._recordings.move_to_end(key)
        recording = self._recordings[key]
        if recording is None:
            buffers = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
            record = _record_graph if device.type == "cuda" else _record_tape
            replay, result = record(lambda: self._step(*buffers, *resident))
            self._recordings[key] = buffers, replay, result
            return result
        buffers, replay, result = recording
        for buffer, x in zip(buffers, inputs, strict=True):
            buffer.copy_(x)
        replay()
        return result


def _record_tape(step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    tape: Tape = []
    token = _tape.set(tape)
    try:
        result = step()
    finally:
        _tape.reset(token)

    def replay() -> None:
        for function, args in tape:
            function(*args)

    return replay, result


def _record_graph(step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    step()  # compiles for these very buffers, which must not happen during capture
    graph = torch.cuda.CUDAGraph()
    token = _tape.set([])  # a step inside this one runs plainly
    try:
        with torch.cuda.graph(graph):
            result = step()
    finally:
        _tape.reset(token)
    graph.replay()
    return graph.replay, result
