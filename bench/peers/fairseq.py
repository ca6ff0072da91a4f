"""fairseq, which needs its own Python 3.10."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch


def run(programs, program, *arguments, **options):
    if not programs:
        pytest.skip("give --fairseq DIR/bin, after: micromamba create -p DIR -c conda-forge python=3.10 fairseq")
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [programs / program, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, **options).stdout


def timed(programs, job, **inputs):
    """A job of `fairseq_jobs.py`: its result, and several timings."""
    script = Path(__file__).with_name("fairseq_jobs.py")
    return json.loads(run(programs, "python", "-I", script, job, input=json.dumps(inputs)).splitlines()[-1])
