"""Choosing among an operation's reference, CPU kernel and Triton kernel."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch

from inweave.errors import InweaveError, require

P = ParamSpec("P")
R = TypeVar("R")

BACKENDS = ("reference", "cpu", "triton")
_requested: ContextVar[str | None] = ContextVar("backend", default=None)
_HAS_TRITON = importlib.util.find_spec("triton") is not None


@contextmanager
def use_backend(name: str | None) -> Iterator[None]:
    """Run every operation inside the block on one back end, or raise. None chooses automatically."""
    if name is not None and name not in BACKENDS:
        raise InweaveError(f"unknown back end {name!r}: choose from {', '.join(BACKENDS)}")
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_for(device: torch.device) -> str:
    """The back end that operations on `device` use now."""
    name, kind = _requested.get(), device.type
    if name is None:
        return "cpu" if kind == "cpu" else "triton" if kind == "cuda" and _HAS_TRITON else "reference"
    if name == "cpu" and kind != "cpu":
        raise InweaveError(f"the cpu back end cannot run on {device}")
    if name == "triton" and kind != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InweaveError("the triton back end needs a CUDA device, or TRITON_INTERPRET=1")
    return name


def operation(*, differentiable: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a reference function the entry to its kernels.

    The kernels of `kernels/x.py` have the same names and signatures, in `kernels/cpu/x.py` and
    `kernels/gpu/x.py`. The first argument's device picks among them. While gradients are enabled,
    a differentiable operation runs its reference.
    """

    def decorate(reference: Callable[P, R]) -> Callable[P, R]:
        @functools.cache
        def implementation(backend: str) -> Any:
            if backend == "reference":
                return reference
            if backend == "triton":
                require("triton", "cuda")
            package, module = reference.__module__.rsplit(".", 1)
            folder = "cpu" if backend == "cpu" else "gpu"
            return getattr(importlib.import_module(f"{package}.{folder}.{module}"), reference.__name__)

        @functools.wraps(reference)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if differentiable and torch.is_grad_enabled():
                if _requested.get() not in (None, "reference"):
                    raise InweaveError(f"the {_requested.get()} back end has no gradients: use torch.no_grad()")
                return reference(*args, **kwargs)
            first = args[0] if args else kwargs[reference.__code__.co_varnames[0]]
            return implementation(backend_for(first.device))(*args, **kwargs)

        return dispatch

    return decorate
