import json
import math
import shutil
from itertools import chain
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel

from inweave import InweaveError
from inweave.formats.stories import read_stories
from inweave.kernels import use_backend
from inweave.models import packed
from inweave.models.families import load_causal
from inweave.models.hub import Pretrained
from inweave.models.language import LanguageModel
from inweave.models.placement import Placement
from inweave.models.prefixes import PrefixTree


def load(name, precision="float32", device="cpu"):
    return load_causal(Pretrained(name), Placement.choose(device, precision))


@pytest.mark.parametrize("backend", ["reference", "cpu", "triton"])
@torch.no_grad()
def test_logits_equal_transformers_with_and_without_a_cache(tiny_gpt2, backend):
    tokens = torch.tensor([[5, 300, 17, 5, 9, 250]])
    expected = GPT2LMHeadModel.from_pretrained(tiny_gpt2).eval()(tokens).logits
    model = load(tiny_gpt2, device="auto" if backend == "triton" else "cpu")
    with use_backend(backend):
        tokens = tokens.to(model.tokens.device)
        cache, x = model.body.cache(1, 6, model.tokens), model.tokens[tokens]
        steps = [model.extend(x[:, :3], 0, cache), *(model.extend(x[:, i : i + 1], i, cache) for i in range(3, 6))]
        torch.testing.assert_close(model(tokens).cpu(), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(model.head(torch.cat(steps, 1)).cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
@torch.inference_mode()
def test_default_precision_is_within_one_percent_of_float32_perplexity(downloaded, name, data):
    stories = read_stories(data / "art/dev.jsonl")[::18]

    def perplexity(precision):
        model = LanguageModel.load(downloaded(name), precision=precision)
        texts = [model.encode(f"{s.left} {s.references[0]} {s.right}") for s in stories]
        skip = 1 + ("Smol" in name)  # its first position is an attention sink, whose own prediction is never used
        return math.exp(-fmean(chain(*model.log_probabilities(texts, [len(text) - skip for text in texts]))))

    assert abs(perplexity("auto") / perplexity("float32") - 1) < 0.01


@torch.no_grad()
def test_sharded_and_pickled_weights_load_alike(tiny_gpt2, tmp_path):
    tokens = torch.tensor([[1, 2, 3]])
    GPT2LMHeadModel.from_pretrained(tiny_gpt2).save_pretrained(tmp_path / "sharded", max_shard_size="100KB")
    shutil.copytree(tiny_gpt2, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(tiny_gpt2 / "model.safetensors"), tmp_path / "pickled/pytorch_model.bin")
    for name in ("sharded", "pickled"):
        assert torch.equal(load(tmp_path / name)(tokens), load(tiny_gpt2)(tokens))


def test_weights_that_do_not_fit_are_refused(tiny_gpt2, tmp_path):
    config = shutil.copytree(tiny_gpt2, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_layer": 3}))
    with pytest.raises(InweaveError, match="do not fit"):
        load(config.parent)


SIZES = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 400,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
FAMILIES = {
    "llama": ("llama", {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}),
    "llama 3": ("llama", {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32}, "mlp_bias": True}),
    "qwen": ("qwen2", {"num_key_value_heads": 1}),
    "neox": ("gpt_neox", {}),
    "mamba": ("mamba", {}),
}


@pytest.mark.parametrize(
    ("family", "backend"), [*((x, "cpu") for x in FAMILIES), ("llama", "reference"), ("llama", "triton")]
)
@torch.no_grad()
def test_other_families_equal_transformers(random_model, tiny_gpt2, family, backend):
    kind, config = FAMILIES[family]
    theirs, folder = random_model("AutoModelForCausalLM", kind, [tiny_gpt2 / "tokenizer.json"], **SIZES, **config)
    ours = LanguageModel.load(folder, device="auto" if backend == "triton" else "cpu", precision="float32")
    assert isinstance(ours.reader, PrefixTree) == (kind in ("llama", "qwen2"))
    steps = [[[5, 300, 17], [5, 9]], [[5, 300, 17, 4], [5, 300, 17, 8], [5, 9, 9]], [[5, 300, 17, 8, 1], [5, 9]]]
    with use_backend(backend):
        for texts in steps:
            expected = torch.cat([theirs(torch.tensor([text])).logits[:, -1] for text in texts])
            logits = ours.reader.logits(texts).cpu()
            torch.testing.assert_close(logits, expected[:, : logits.shape[1]], atol=2e-4, rtol=0)


@torch.no_grad()
def test_smollm2_equals_transformers(downloaded):
    from transformers import AutoModelForCausalLM

    name, tokens = downloaded("HuggingFaceTB/SmolLM2-135M"), torch.arange(1000, 1040)[None]
    expected = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(tokens).logits
    torch.testing.assert_close(load(name)(tokens), expected, atol=2e-3, rtol=0)


texts = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=5)


@given(st.lists(st.tuples(texts, st.booleans()), min_size=1, max_size=6), st.sampled_from([3, 7]))
@torch.no_grad()
def test_shared_prefixes_give_each_texts_own_logits(tiny_gpt2, monkeypatch, calls, replayed):
    monkeypatch.setattr("inweave.models.prefixes._SLACK", 0)
    monkeypatch.setattr("inweave.models.prefixes._PASS", 7)
    tree = PrefixTree(model := load(tiny_gpt2))
    model.body.REPLAYED = replayed * 48
    for batch, forget in calls:
        if forget:
            tree.begin(batch[:1])
        counts = [len(text) // 2 + 1 for text in batch]
        expected = torch.cat([model(torch.tensor([text]))[0, -n:] for text, n in zip(batch, counts, strict=True)])
        torch.testing.assert_close(tree.logits(batch, counts), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_packed_weights_come_back_from_disk_until_the_model_changes(tiny_gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "WORTH_KEEPING", 0)
    monkeypatch.setenv("INWEAVE_CACHE", str(tmp_path / "cache"))
    folder, tokens = shutil.copytree(tiny_gpt2, tmp_path / "model"), torch.tensor([[1, 2, 3]])
    first = load(folder, "int8")(tokens)
    (file,) = (tmp_path / "cache").iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(Pretrained, "tensors")
        assert torch.equal(load(folder, "int8")(tokens), first)
    file.write_bytes(file.read_bytes()[:-100])
    assert torch.equal(load(folder, "int8")(tokens), first)
    model = GPT2LMHeadModel.from_pretrained(tiny_gpt2)
    model.transformer.wpe.weight.neg_()
    model.save_pretrained(folder)
    assert not torch.equal(load(folder, "int8")(tokens), first) and list(file.parent.iterdir()) == [file]
