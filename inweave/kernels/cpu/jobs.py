"""A kernel bound to its arguments as plain words, so that compiled code can run a list of different kernels."""

import functools
import platform
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from inweave.kernels.cpu.vector import I8, I64, call, data_of

WORDS = 120  # of a job: its function's address, its number of parts, and its arguments
MAX_PARTS = 62
_THUNK = ir.FunctionType(I64, [I8.as_pointer(), I64, I64])  # arguments, part, parts; not zero if the kernel raised


@intrinsic
def _bind(typing: Any, job: Any, kernel: Any, args: Any) -> Any:
    signature = typing.resolve_function_type(kernel, (types.int64, types.int64, *args), {})

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        compiled, layout = kernel.dispatcher.overloads[signature.args], context.get_data_type(args)
        assert context.get_abi_sizeof(layout) <= 8 * (WORDS - 2)
        context.add_linking_libs([compiled.library])
        thunk = ir.Function(builder.module, _THUNK, f"{builder.function.name}.thunk")
        inner, (stored, *share) = ir.IRBuilder(thunk.append_basic_block()), thunk.args
        loaded = context.unpack_value(inner, args, inner.bitcast(stored, layout.as_pointer()))
        own = cgutils.unpack_tuple(inner, loaded, len(args))
        for index, kind in enumerate(args):
            if isinstance(kind, types.Array):  # the caller keeps it alive, so threads need not count references
                array = context.make_array(kind)(context, inner, own[index])
                array.meminfo = array.meminfo.type(None)
                own[index] = array._getvalue()
        status, _ = context.call_internal_no_propagate(inner, compiled.fndesc, signature, [*share, *own])
        inner.ret(inner.zext(status.is_error, I64))

        words = data_of(context, builder, job, values[0])
        builder.store(builder.ptrtoint(thunk, I64), words)
        context.pack_value(builder, args, values[2], builder.bitcast(builder.gep(words, [I64(2)]), layout.as_pointer()))

    return types.none(job, kernel, args), generate


def _binder(job: np.ndarray, *args: Any) -> None:
    _bind(job, _KERNEL, args)  # type: ignore[name-defined]  # noqa: F821


@functools.cache
def binder(kernel: Any) -> Callable[..., None]:
    """Fills a job with kernel(part, parts, *args). It is cached on disk as if it stood beside the kernel."""
    source = kernel.py_func
    code = _binder.__code__.replace(co_filename=source.__code__.co_filename, co_name=f"bind{source.__name__}")
    function = FunctionType(code, {"_bind": _bind, "_KERNEL": kernel, "__name__": source.__module__})
    function.__qualname__ = code.co_name
    return njit(cache=True)(function)


@intrinsic
def _call(typing: Any, job: Any, part: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        words = data_of(context, builder, job, args[0])
        thunk, parts = builder.inttoptr(builder.load(words), _THUNK.as_pointer()), builder.gep(words, [I64(1)])
        stored = builder.bitcast(builder.gep(words, [I64(2)]), I8.as_pointer())
        return builder.call(thunk, [stored, args[1], builder.load(parts)])

    return types.int64(job, types.int64), generate


@intrinsic
def _set_bits(typing: Any, words: Any, index: Any, bits: Any) -> Any:
    """Atomically. Returns the word as it was."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        word = builder.gep(data_of(context, builder, words, args[0]), [args[1]])
        return builder.atomic_rmw("or", word, args[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic
def _poll(typing: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.load_atomic(builder.gep(data_of(context, builder, words, args[0]), [args[1]]), "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic
def _pause(typing: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.none(), generate


@njit(cache=True, nogil=True)
def _work(thread: int, jobs: np.ndarray, marks: np.ndarray) -> int:
    """A thread takes its own part of each job, then any that is left, so one thread alone finishes too."""
    failures = 0
    for index in range(len(jobs)):
        parts, taken, done = jobs[index, 1], 8 * index, 8 * index + 1
        for turn in range(parts if thread < parts else 0):
            part = (thread + turn) % parts
            if not (_poll(marks, taken) >> part & 1 or _set_bits(marks, taken, 1 << part) >> part & 1):
                failures += _call(jobs[index], part)
                _set_bits(marks, done, 1 << part)
        while index + 1 < len(jobs) and _poll(marks, done) != (1 << parts) - 1:
            _pause()
    return failures


@njit(cache=True, nogil=True)
def run_alone(jobs: np.ndarray) -> int:
    return _work(np.int64(0), jobs, np.zeros(8 * len(jobs), np.int64))


@njit(cache=True, nogil=True, parallel=True)
def run_together(jobs: np.ndarray, threads: int) -> int:
    """In order, within one parallel region. Returns the number of parts that raised."""
    marks, failures = np.empty(8 * len(jobs), np.int64), 0
    for index in range(len(marks)):
        marks[index] = 0
    for thread in prange(threads):
        failures += _work(np.int64(thread), jobs, marks)
    return failures
