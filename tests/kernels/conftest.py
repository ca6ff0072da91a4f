import pytest
import torch

from inweave.kernels import use_backend


@pytest.fixture(params=["reference", "cpu", "triton"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    torch.manual_seed(0)
    with use_backend(request.param), torch.no_grad():
        yield request.param


@pytest.fixture
def device(backend):
    """Runs a test on each back end, and makes tensors on its device. Without a GPU, Triton is interpreted."""
    name = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    with torch.device(name):
        yield name
