"""Launching a kernel while the one before it still runs, on GPUs that can (Hopper and later).

A step is hundreds of kernels of a few microseconds. Started early, each has its programs in place, and its
weights on their way into the cache, by the time its input is ready.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@functools.cache
def starts_early(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """The kernel's first argument is a tensor, and its last is EARLY. It calls `wait` before it reads or writes."""
    early = starts_early(args[0].device)
    kernel[grid](*args, early, launch_pdl=early, **options)


@triton.jit
def wait(EARLY: tl.constexpr):
    """Let the next kernel start, and wait for all earlier ones to end."""
    if EARLY:
        gdc_launch_dependents()
        gdc_wait()


@triton.jit
def prefetch(address, count):
    """Have one thread ask for so many entries in the second-level cache. Both ends lie on a multiple of 16 bytes."""
    size = (count * (address.dtype.element_ty.primitive_bitwidth // 8)).to(tl.int32)
    tl.inline_asm_elementwise(
        "{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0;"
        " @first cp.async.bulk.prefetch.L2.global [$1], $2; }",
        "=&r,l,r", [address, size], tl.int32, False, 1,
    )  # fmt: skip
