import pytest
import torch
from transformers import GPT2LMHeadModel, PreTrainedTokenizerFast

from inweave import InweaveError, R2TLogitsProcessor

LEFTS, RIGHTS = ["Tom left his umbrella on the bus.", "The kitten climbed."], ["He was soaked.", "Help came"]


@pytest.fixture(scope="module")
def loaded(tiny_gpt2):
    file = str(tiny_gpt2 / "tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=file, pad_token="<|endoftext|>", padding_side="left")
    return GPT2LMHeadModel.from_pretrained(tiny_gpt2), tokenizer


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "top_p": 0.9, "num_return_sequences": 4}],
)
@torch.no_grad()
def test_each_row_gets_its_own_storys_shift(loaded, options):
    model, tokenizer = loaded
    units = torch.nn.functional.normalize(model.get_input_embeddings().weight)
    shifts = torch.stack([(units @ units[tokenizer.encode(f" {x}.")].T).amax(1).clamp(min=0) for x in RIGHTS])
    shifts[:, len(tokenizer) :] = -torch.inf

    def generate(processor):
        torch.manual_seed(0)
        prompts = tokenizer(LEFTS, return_tensors="pt", padding=True)
        return model.generate(**prompts, max_new_tokens=8, logits_processor=[processor], pad_token_id=0, **options)

    ours = generate(R2TLogitsProcessor(model, tokenizer, [RIGHTS[0], RIGHTS[1]], strength=3))
    assert torch.equal(ours, generate(lambda _, x: x.log_softmax(1) + 3 * shifts.repeat_interleave(len(x) // 2, 0)))
    assert not torch.equal(ours, generate(R2TLogitsProcessor(model, tokenizer, RIGHTS[::-1], strength=3)))


def test_narrow_logits_zero_rows_and_bad_input(loaded):
    model, tokenizer = GPT2LMHeadModel(loaded[0].config), loaded[1]
    model.get_input_embeddings().weight.data[5:300] = 0
    processor = R2TLogitsProcessor(model, tokenizer, RIGHTS)
    assert processor(None, torch.randn(2, 50).half()).isfinite().all()
    with pytest.raises(InweaveError, match="3 rows"):
        processor(None, torch.randn(3, 50))
    with pytest.raises(InweaveError, match="right text is empty"):
        R2TLogitsProcessor(model, tokenizer, " ")
