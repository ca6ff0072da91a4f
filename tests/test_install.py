"""The README's commands, and the package as users install it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inweave.decoders.infiller import default_model

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
PIP = [sys.executable, "-m", "pip", "--quiet"]


def test_the_readmes_commands_print_what_it_shows(cli, downloaded, t5, tmp_path, monkeypatch):
    downloaded(default_model("ranked"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    sessions = re.findall(r"^\$ inweave (.*)\n((?:[^$`].*\n)*)", README, re.MULTILINE)
    assert len(sessions) >= 3
    for command, shown in sessions:
        status, output, messages = cli(*shlex.split(command))
        assert status == 0 and output.strip()
        if not command.startswith("infill"):  # a sample depends on the device's rounding
            assert messages + output == shown


def test_the_readmes_python_runs(downloaded, t5, monkeypatch, capsys):
    downloaded(default_model("ranked"))
    monkeypatch.chdir(ROOT)
    (code,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(code, {})
    assert "Datei" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(tmp_path, source):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
        subprocess.run(
            [*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, tmp_path / "clone"], check=True
        )
        (wanted,) = tmp_path.glob("inweave-*.whl")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, wanted], check=True)
    shutil.copy(ROOT / "examples/memory.en-de.tsv", tmp_path)
    # No compiler on the path, an empty home folder and no network.
    bare = {"PYTHONPATH": str(site), "HOME": str(tmp_path), "PATH": "", "HF_HUB_OFFLINE": "1"}
    bare |= {name: value for name, value in os.environ.items() if name.startswith(("OMP_", "OPENBLAS_"))}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=bare, text=True)

    assert run(sys.executable, "-c", "import inweave; print(inweave.__file__)").startswith(str(site))
    assert (site / "inweave/bundled/en-de/model.safetensors").stat().st_size <= 12e6
    text = "The file could not be saved." if source == "wheel" else "The file could not be opened."
    assert run(site / "bin/inweave", "translate", text, "--memory", "memory.en-de.tsv").startswith(
        "Die Datei konnte nicht"
    )
