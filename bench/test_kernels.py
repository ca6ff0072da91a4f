"""Each kernel beside its reference, at GPT-2's shapes."""

import pytest
import torch

from bench.language import to_read
from bench.peers import fairseq
from inweave import kernels
from inweave.kernels.int8 import Int8Weight
from inweave.kernels.pointer import Candidates

VOCABULARY, WIDTH = 50_257, 768
both = pytest.mark.parametrize("side", ["kernel", "reference", "compiled"])


def on_the_device(call, times=10):
    """The seconds of one call inside a CUDA graph, which leaves out Python and the launch."""
    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        for _ in range(times):
            call()
    graph.replay()
    start.record()
    for _ in range(times):
        graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / times**2


@pytest.fixture
def compare(measure, placement, side):
    """Check an operation against its reference, then time one of them. `tuned` replaces the kernel's arguments."""

    def run(group, operation, *args, tuned=None, tolerance=0.0, **about):
        with kernels.use_backend("reference"):
            expected = operation(*args)
        about.setdefault("rounds", 200 if placement.device.type == "cuda" else 20)
        args = tuned if tuned and side == "kernel" else args
        if side == "compiled":
            torch.compiler.reset()
            operation, about["versus"] = torch.compile(operation.__wrapped__, dynamic=False), "kernel"
        with kernels.use_backend(None if side == "kernel" else "reference"):
            torch.testing.assert_close(operation(*args), expected, atol=tolerance, rtol=0)
            precision = "int8" if args is tuned else str(placement.dtype).removeprefix("torch.")
            measure(lambda: operation(*args), group, side, **{"precision": precision, "weights": "random"} | about)
            if placement.device.type == "cuda" and side != "reference":
                measure.note(device_seconds=on_the_device(lambda: operation(*args)))

    if side == "compiled" and placement.device.type != "cuda":
        pytest.skip("torch.compile of the reference is a peer on a GPU only")
    torch.manual_seed(0)
    with torch.inference_mode():
        yield run


@pytest.fixture
def normal(placement):
    return lambda *shape: torch.randn(shape).to(placement.device, placement.dtype)


@pytest.fixture
def ids(placement):
    return lambda high, *shape: torch.randint(4, high, shape).to(placement.device)


def test_reading_memory(measure, placement):
    """The limit of a decode step, which reads every weight once."""
    block = to_read(placement.device)
    assert block.max() == 1
    measure(block.max, "read memory", "maximum", precision="int32", backend="reference", bytes=block.nbytes)


@both
@pytest.mark.parametrize("fused", [False, True], ids=["shift", "scores"])
def test_cosine(compare, normal, ids, placement, fused):
    table, right = normal(VOCABULARY, WIDTH), ids(VOCABULARY, 1, 12)
    plain, packed = (kernels.Directions.of(table, int8) for int8 in (False, placement.precision == "int8"))
    before, after = ((normal(1, VOCABULARY), right), (7.0,)) if fused else ((right,), ())
    operation = kernels.r2t_scores if fused else kernels.r2t_shift
    tuned = (*before, packed, *after) if packed.packed else None
    compare(operation.__name__, operation, *before, plain, *after, tuned=tuned, tolerance=0.02, tokens=12)


@both
@pytest.mark.parametrize("batch", [1, 32])
def test_sample(compare, normal, ids, batch):
    shift, strength = normal(batch, VOCABULARY).float().abs() / 4, normal(batch).float() + 7
    compare(
        f"sample {batch} rows",
        kernels.sample,
        normal(batch, VOCABULARY) * 3,
        ids(2**62, batch),
        1.0,
        0.9,
        shift,
        strength,
    )


@pytest.mark.parametrize("name", ["kernel", "eager sort"])
@pytest.mark.parametrize("vocabulary", [50_000, 150_000])
@pytest.mark.parametrize("batch", [1, 32])
@torch.inference_mode()
def test_scoring_and_sampling(measure, normal, ids, batch, vocabulary, name):
    """From a step's logits and the story's shift to a token, beside the way it is usually written."""
    logits, shift = normal(batch, vocabulary) * 3, normal(batch, vocabulary).float().abs() / 4
    seeds, strength = ids(2**62, batch), shift.new_full([batch], 7.0)

    def eager(top_p=0.9):
        ranked, order = (logits.float().log_softmax(1) + 7 * shift).softmax(1).sort(descending=True)
        return order.gather(1, torch.multinomial(ranked * (ranked.cumsum(1) - ranked < top_p), 1))[:, 0]

    def fused(top_p=0.9):
        return kernels.sample(logits, seeds, 1.0, top_p, shift, strength)

    assert torch.equal(eager(1e-6), fused(1e-6))
    about = {"precision": "float32", "weights": "random"} | ({"versus": "kernel"} if name != "kernel" else {})
    measure(fused if name == "kernel" else eager, f"score and sample {batch} × {vocabulary}", name, rounds=9, **about)


@both
@pytest.mark.parametrize("rows", [1, 16])
def test_linear(compare, normal, placement, rows, side):
    """Three times GPT-2's output matrix, so that no cache holds it."""
    x, weight, norm = (
        normal(rows, WIDTH),
        normal(3 * VOCABULARY, WIDTH) / 28,
        kernels.Norm(normal(WIDTH), normal(WIDTH), 1e-5),
    )
    tuned = (x, Int8Weight.quantize(weight), None, norm) if placement.precision == "int8" else None
    size = weight.numel() if tuned and side == "kernel" else weight.nbytes
    compare(f"linear {rows} rows", kernels.linear, x, weight, None, norm, tuned=tuned, tolerance=0.2, bytes=size)


@both
def test_attention(compare, normal, placement):
    visible = torch.tensor([[24]], device=placement.device)
    arguments = normal(1, 1, 3 * WIDTH), normal(1, 32, 2 * WIDTH), visible, 12, WIDTH
    compare("attention", kernels.attention, *arguments, tolerance=0.01, rounds=200, tokens=24)


@both
@pytest.mark.parametrize("name", ["layer_norm", "embed", "gate", "rotate", "cache_write", "choose_token"])
def test_one_token(compare, normal, ids, name):
    one, x = ids(5, 1, 1), normal(1, 1, 3 * WIDTH)
    tokens, origins = ids(8000, 1, 200), (torch.arange(200, device=x.device)[None] >= 20).long()
    origins[:, 80:] = 2
    candidates = Candidates(tokens, origins, tokens, normal(1, 200, 10), normal(1, 20, 96), normal(3).abs())
    arguments = {
        "layer_norm": lambda: (normal(1, WIDTH), kernels.Norm(normal(WIDTH), normal(WIDTH), 1e-5)),
        "embed": lambda: (one, normal(VOCABULARY, WIDTH), one, normal(1024, WIDTH), 1.0),
        "gate": lambda: (x, "silu"),
        "rotate": lambda: (x, one, torch.cat([x.new_ones(8, 32), x.new_zeros(8, 32)], 1), 24),  # it works in place
        "cache_write": lambda: (normal(1, 32, 2 * WIDTH), x, one),
        "choose_token": lambda: (normal(1, 8000), normal(1, 136), one.new_tensor([[0], [5], [6]]), candidates, 1.0),
    }
    compare(name, getattr(kernels, name), *arguments[name](), tolerance=0.02, rounds=200)


def edited(ids, pairs=1024):
    """Pairs of up to 32 tokens, with a third of the state's tokens replaced."""
    target = ids(8000, pairs, 32)
    state = torch.where(ids(7, pairs, 32) == 4, ids(8000, pairs, 32), target)
    for tokens in (state, target):
        tokens[:, 0], tokens[:, -1] = 0, 2
    return [kernels.delete_tokens(tokens, (ids(36, pairs, 32) == 4) & (tokens > 2)) for tokens in (state, target)]


@pytest.mark.parametrize("side", ["kernel", "reference"])
def test_oracle(compare, ids):
    compare("oracle", kernels.edit_oracle, *edited(ids), rounds=100, precision="int64", tokens=32)


def test_oracle_by_rapidfuzz(measure, ids):
    """From lists to lists, so that it pays for no tensors."""
    editops = pytest.importorskip("rapidfuzz.distance").Indel.editops
    torch.manual_seed(0)
    tensors = edited(ids)
    pairs = list(zip(*([[x for x in row if x != 1] for row in side.tolist()] for side in tensors), strict=True))

    def label():
        deletions, insertions = [], []
        for state, target in pairs:
            delete, insert, deleted = [False] * 32, [0] * 31, 0
            for kind, place, _ in editops(state, target).as_list():
                if kind == "delete":
                    delete[place], deleted = True, deleted + 1
                else:
                    insert[place - deleted - 1] += 1
            deletions.append(delete)
            insertions.append(insert)
        return deletions, insertions

    for theirs, ours in zip(label(), kernels.edit_oracle(*tensors), strict=True):
        assert list(map(sum, theirs)) == ours.sum(1).tolist()
        assert sum(a == b for a, b in zip(theirs, ours.tolist(), strict=True)) > 1000  # ties may break otherwise
    measure(label, "oracle", "rapidfuzz loop", device="cpu", backend=None, precision="int64", versus="kernel")


def test_oracle_by_fairseq(measure, option, ids):
    torch.manual_seed(0)
    state, target = edited(ids)
    deletions, taken = fairseq.timed(option("--fairseq"), "oracle", state=state.tolist(), target=target.tolist())
    assert deletions == kernels.edit_oracle(state, target)[0].long().tolist()
    measure.given(taken, "oracle", "fairseq", device="cpu", backend="fairseq", precision="int64", versus="kernel")


def test_oracle_by_a_round_trip(measure, placement, ids):
    if placement.device.type != "cuda":
        pytest.skip("needs a GPU")
    tensors = edited(ids)
    call = lambda: [x.to(placement.device) for x in kernels.edit_oracle(*(x.cpu() for x in tensors))]  # noqa: E731
    torch.testing.assert_close(call(), list(kernels.edit_oracle(*tensors)))
    measure(call, "oracle", "round trip to the CPU", backend="cpu", precision="int64", versus="kernel")


@both
@pytest.mark.parametrize("edit", ["delete", "insert"])
@pytest.mark.parametrize("pairs", [1, 1024])
def test_edit(compare, ids, edit, pairs):
    state, target = edited(ids, pairs)
    delete, insert = kernels.edit_oracle(state, target)
    kept = kernels.delete_tokens(state, delete)
    call = (
        (kernels.delete_tokens, state, delete) if edit == "delete" else (kernels.insert_placeholders, kept, insert, 32)
    )
    compare(f"{call[0].__name__} {pairs} rows", *call, rounds=100, precision="int64", tokens=32)
