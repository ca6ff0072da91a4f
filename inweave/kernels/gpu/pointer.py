"""The span editor's choice runs as PyTorch's own CUDA operations: it has no Triton kernel."""

from inweave.kernels import pointer

choose_token = pointer.choose_token.__wrapped__  # type: ignore[attr-defined]
