import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel

from inweave import InweaveError
from inweave.formats.stories import read_stories
from inweave.kernels import use_backend
from inweave.models.gpt2 import GPT2
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement


def load(name, precision="float32", device="cpu"):
    return GPT2.load(Pretrained(name), Placement.choose(device, precision))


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


@torch.inference_mode()
def test_default_precision_is_within_one_percent_of_float32_perplexity(gpt2, data):
    tokenizer, stories = Pretrained(gpt2).tokenizer(), read_stories(data / "art/dev.jsonl")[::12]
    texts = [torch.tensor([tokenizer.encode(f"{s.left} {s.references[0]} {s.right}").ids]) for s in stories]

    def perplexity(model):
        rows = [tokens.to(model.tokens.device) for tokens in texts]
        return (
            torch.cat([model(t)[0, :-1].float().log_softmax(1).gather(1, t[0, 1:, None]) for t in rows])
            .mean()
            .neg()
            .exp()
        )

    assert abs(perplexity(load(gpt2, "auto", "auto")) / perplexity(load(gpt2, "float32", "auto")) - 1) < 0.01


@torch.no_grad()
def test_sharded_and_pickled_weights_load_alike(tiny_gpt2, tmp_path):
    tokens = torch.tensor([[1, 2, 3]])
    GPT2LMHeadModel.from_pretrained(tiny_gpt2).save_pretrained(tmp_path / "sharded", max_shard_size="100KB")
    shutil.copytree(tiny_gpt2, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(tiny_gpt2 / "model.safetensors"), tmp_path / "pickled/pytorch_model.bin")
    for name in ("sharded", "pickled"):
        assert torch.equal(load(tmp_path / name)(tokens), load(tiny_gpt2)(tokens))


@pytest.mark.parametrize(
    ("change", "message"), [({"model_type": "llama"}, "only GPT-2"), ({"n_layer": 3}, "do not fit")]
)
def test_other_models_are_refused(tiny_gpt2, tmp_path, change, message):
    config = shutil.copytree(tiny_gpt2, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InweaveError, match=message):
        load(config.parent)
