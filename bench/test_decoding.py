"""R2T for a fixed number of tokens, beside left-only decoding and the other engines."""

import statistics
import time

import pytest
import torch

from bench.language import NEW, WORKS, Models, fixed, prompts, rights, step_bytes, to_read
from bench.peers import ct2, llama_cpp

TOKENS = next(iter(WORKS))


@pytest.fixture(scope="module")
def load(model_name, option, placement):
    return Models(model_name, placement.device, model_name == option("--model")[0])


@pytest.fixture(params=WORKS, ids=["1", "32", "long"])
def work(request, load, option):
    """The group's name, the batch size and the prompt's length."""
    if request.param != TOKENS and not option("--peers"):
        pytest.skip("give --peers")
    return request.param + load.suffix, *WORKS[request.param]


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rounds_for(call):
    """After one more call to warm up."""
    return max(min(int(4 / timed(call)), 15), 1)


def test_r2t(measure, load, placement, work):
    model, (group, batch, length) = load(placement.precision), work
    tokens = fixed(model, batch=batch, length=length)
    assert {len(row) for row in tokens} == {NEW} and tokens[0] != fixed(model, False, length=length)[0]
    call = lambda: fixed(model, batch=batch, length=length)  # noqa: E731
    measure(
        call, group, "r2t", rounds=max(rounds_for(call), 3), warmup=0, tokens=NEW, prompt_tokens=length, **load.about
    )


@torch.inference_mode()
def test_one_step(measure, load, placement):
    """Everything between two tokens, at 12 to 32 tokens of context. Memory is read in turn with it."""
    model, block, taken = load(placement.precision), to_read(placement.device), []
    logits = model.reader.logits

    def noted(texts):
        taken.append(time.perf_counter())
        return logits(texts)

    def steps():
        taken.clear()
        fixed(model)
        step = (taken[-1] - taken[1]) / (len(taken) - 2)
        return step, timed(lambda: int(block.max())) / block.nbytes * size / step

    size, model.reader.logits = step_bytes(model, placement.precision), noted
    results = [steps() for _ in range(12)][3:]
    del model.reader.logits
    measure.given([step for step, _ in results], f"one step{load.suffix}", "r2t", bytes=size, **load.about)
    measure.note(share_of_read_rate=statistics.median(share for _, share in results))


@pytest.mark.parametrize("name", ["left-only", "r2t reference", "r2t float32"])
def test_other_settings(measure, load, name, precision):
    """R2T and left-only also run in turns: a difference this small is lost between two separate benchmarks."""
    if load.suffix:
        pytest.skip("for the first --model only")
    model, guided = load(precision), name != "left-only"
    assert fixed(model, guided) == fixed(model, guided) != fixed(model, not guided)
    rounds = rounds_for(lambda: fixed(model, guided))
    about = {"precision": precision, "tokens": NEW, "bytes": NEW * step_bytes(model, precision), **load.about}
    measure(lambda: fixed(model, guided), TOKENS, name, rounds=rounds, warmup=0, **about)
    if name != "r2t float32":
        ratios = [timed(lambda: fixed(model)) / timed(lambda: fixed(model, False)) for _ in range(max(3 * rounds, 9))]
        low, middle, high = statistics.quantiles(ratios)
        measure.note(to_left_only=[middle, low, high])


@pytest.mark.parametrize("name", ["transformers", "transformers bfloat16", "transformers compiled"])
def test_transformers(measure, load, placement, option, work, name):
    """`generate` with a key-value cache, and a processor that computes the shift once for the story.

    The first is float32 on the CPU and half precision on a GPU. The last has a static cache, and needs a GPU.
    """
    transformers, (group, batch, length) = pytest.importorskip("transformers", reason="pip install transformers"), work
    on_gpu, first = placement.device.type == "cuda", work[1:] == WORKS[TOKENS]
    if name != "transformers" and (on_gpu != ("compiled" in name) or (on_gpu and not first)):
        pytest.skip("not among this device's fastest settings")
    if not (option("--peers") or on_gpu or name == "transformers"):
        pytest.skip("give --peers")
    dtype, expected = torch.bfloat16 if "bfloat16" in name else placement.dtype, None
    if load.size:
        shape, layers = load.size.shape, load.size.layers
        with placement.device:
            model = transformers.GPT2LMHeadModel(
                transformers.GPT2Config(n_embd=shape.width, n_layer=layers, n_head=shape.heads)
            )
    else:
        expected = fixed(load("float32"), temperature=0.0) if first and dtype == torch.float32 else None
        model = transformers.AutoModelForCausalLM.from_pretrained(load.name)
    model.to(placement.device, dtype).eval().generation_config.eos_token_id = None
    units = torch.nn.functional.normalize(model.get_input_embeddings().weight.detach())
    prompt, right = (torch.tensor(rows, device=placement.device) for rows in (prompts(batch, length), rights(batch)))
    options = {"cache_implementation": "static"} if "compiled" in name else {}  # which `generate` compiles

    @torch.inference_mode()
    def generate(**sampling):
        shift = (units[right] @ units.T).amax(1).clamp(min=0)
        processors = [lambda _, scores: scores.log_softmax(1) + 7 * shift]
        output = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW, logits_processor=processors,
            pad_token_id=0, **options, **sampling,
        )  # fmt: skip
        return output[:, length:].tolist()

    greedy = generate(do_sample=False)
    assert len(greedy[0]) == NEW and expected in (None, greedy)
    about = {"precision": str(dtype).removeprefix("torch."), "backend": "transformers", "versus": "r2t", **load.about}
    measure(
        lambda: generate(do_sample=True, top_p=0.9, top_k=0),
        group,
        name,
        rounds=5 if first else 1,
        warmup=on_gpu,
        **about,
    )


@pytest.fixture(scope="module")
def generator(load, option, tmp_path_factory):
    if not option("--peers") or load.size:
        pytest.skip("give --peers, and a model by name")
    return ct2.pretrained(load.name, "Generator", tmp_path_factory.mktemp("ct2"))


def test_ctranslate2(measure, load, generator, placement, work):
    """Nucleus sampling with no shift, for which it has no hook."""
    (group, batch, length), tokenizer = work, load(placement.precision).tokenizer
    texts = [list(map(tokenizer.id_to_token, prompt)) for prompt in prompts(batch, length)]
    options = {"min_length": NEW, "max_length": NEW, "sampling_topk": 0, "sampling_topp": 0.9}
    call = lambda: generator.generate_batch(texts, include_prompt_in_result=False, **options)  # noqa: E731
    assert {len(result.sequences_ids[0]) for result in call()} == {NEW}
    about = {"precision": "int8", "backend": "ctranslate2", "versus": "r2t", **load.about}
    measure(call, group, "ctranslate2", rounds=5 if batch * length < 100 else 2, warmup=0, **about)


@pytest.fixture(scope="module")
def gguf(load, option, tmp_path_factory):
    if not option("--llama-cpp"):
        pytest.skip(llama_cpp.HINT)
    llama_cpp.convert(load("float32").network, path := tmp_path_factory.mktemp("llama") / "model.gguf")
    return path


def test_llama_cpp(measure, load, gguf, option, work):
    """The last token needs no step of its own."""
    taken = llama_cpp.seconds(option("--llama-cpp"), gguf, *work[1:], NEW - 1)
    measure.given(taken, work[0], "llama.cpp", precision="Q8_0", backend="llama.cpp", versus="r2t", **load.about)
