import io
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--shared-data", type=Path, default=ROOT.parent / "shared" / "data", help="public test data")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["INWEAVE_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    yield
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--shared-data")
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """A folder with a small random GPT-2, whose embedding has spare rows, and a tokenizer of the example stories."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel

    folder, tokenizer = tmp_path_factory.mktemp("gpt2"), ByteLevelBPETokenizer()
    text = (ROOT / "examples/stories.jsonl").read_text().replace('"', " ")
    tokenizer.train_from_iterator([text], 400, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 128, "initializer_range": 0.2}
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=tokenizer.get_vocab_size() + 8, bos_token_id=0, eos_token_id=0, **sizes)
    )
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += torch.randn_like(weight) / 5
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def downloaded():
    """Gives a real model's name, once it is on disk."""
    from inweave import InweaveError
    from inweave.models.hub import Pretrained

    def fetch(name):
        try:
            Pretrained(name).find("model.safetensors")
        except InweaveError as error:
            pytest.skip(str(error))
        return name

    return fetch


@pytest.fixture(scope="session")
def gpt2(downloaded):
    return downloaded("openai-community/gpt2")


@pytest.fixture(scope="session")
def t5(downloaded):
    return downloaded("google-t5/t5-small")


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """Saves a small random model of transformers, with no zero biases or unit gains, beside other files."""
    import transformers

    def save(auto, kind, files=(), **config):
        torch.manual_seed(0)
        model = getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **config)).eval()
        for name, weight in model.state_dict().items():
            if "embed_positions" not in name and weight.is_floating_point():
                weight += torch.randn_like(weight) / (5 if weight.ndim == 1 else 10)
        model.save_pretrained(folder := tmp_path_factory.mktemp(kind))
        for file in files:
            shutil.copy(file, folder)
        return model, folder

    return save


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process: its exit status, output and messages."""
    from inweave.cli import main

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["inweave", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
