import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import inweave.kernels


@pytest.mark.parametrize("capability", [86, 90])
def test_every_kernel_compiles_within_the_gpus_limits(capability):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_for_gpus.py")
    output = subprocess.check_output(
        [sys.executable, script, str(capability)], env=os.environ | {"TRITON_INTERPRET": "0"}
    )
    kernels = [json.loads(line) for line in output.splitlines()]
    sources = "".join(path.read_text() for path in (Path(inweave.kernels.__file__).parent / "gpu").glob("*.py"))
    variants = Counter(kernel["kernel"] for kernel in kernels)
    assert set(variants) == set(re.findall(r"(?<=launch\()\s*(_\w+)", sources) + re.findall(r"(_\w+)\[\(", sources))
    assert max(variants.values()) <= 12  # for three types and lengths from 1 to 200
    assert [k for k in kernels if k["spilled"] or k["shared"] > 99 * 1024] == []
