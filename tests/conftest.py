import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption(
        "--shared-data", type=Path, default=ROOT.parent / "shared" / "data", help="public test data"
    )


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--shared-data")
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder
