import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inweave.kernels import attention, cache_write, rotate, use_backend
from inweave.kernels.cpu.vector import HALVES


def by_loop(query, context, visible, heads, width, rows):
    size, out = width // heads, torch.zeros(*query.shape[:2], width, dtype=torch.float64)
    for b, row in enumerate(rows):
        for i in range(query.shape[1]):
            keys, values = context[row, : visible[b, min(i, visible.shape[1] - 1)], -2 * width :].double().chunk(2, 1)
            for part in (slice(h * size, (h + 1) * size) for h in range(heads)):
                out[b, i, part] = (keys[:, part] @ query[b, i, part].double() / size**0.5).softmax(0) @ values[:, part]
    return out


@settings(max_examples=16)
@given(st.sampled_from([1, 4]), st.integers(1, 140), st.sampled_from([4, 16, 24, 48, 64]), st.booleans(), st.booleans())
def test_attention_equals_a_loop(device, queries, keys, size, shared, indirect):
    query, context = torch.randn(3, queries, 6 * size) * 2, torch.randn(3, keys, (4 + 2 * shared) * size)
    visible, rows = (torch.randint(1, keys + 1, (3, 1 if shared else queries)), [2, 2, 0] if indirect else [0, 1, 2])
    result = attention(query, context, visible, 2, 2 * size, torch.tensor(rows) if indirect else None)
    torch.testing.assert_close(result.double(), by_loop(query, context, visible, 2, 2 * size, rows), atol=2e-5, rtol=0)


@pytest.mark.parametrize("group", [1, 3])
@torch.no_grad()
def test_halves_are_read_as_stored_and_alike_in_any_batch(group):
    torch.manual_seed(0)
    projected, slots = torch.randn(130, 1, 120 + 240 // group), torch.arange(130)[:, None]
    cache, rows = torch.zeros(1, 160, 240 // group, dtype=torch.float16 if HALVES else None), slots[:, 0] * 0
    cache_write(cache, projected, slots, rows)
    assert torch.equal(cache[0, :130], projected[:, 0, 120:].to(cache.dtype))
    together = attention(projected, cache, slots + 1, 3, 120, rows, group=group)
    with use_backend("reference"):
        expected = attention(projected, cache.float(), slots + 1, 3, 120, rows, group=group)
    torch.testing.assert_close(together, expected, atol=2e-5, rtol=0)
    for i in (0, 17, 129):
        alone = attention(projected[i, None], cache, slots[i, None] + 1, 3, 120, rows[:1], group=group)
        assert torch.equal(alone[0], together[i])


def test_a_long_causal_prompt(device):
    projected, visible = torch.randn(1, 130, 96), torch.arange(1, 131)[None]
    expected = by_loop(projected, projected, visible, 2, 32, [0])
    torch.testing.assert_close(attention(projected, projected, visible, 2, 32).double(), expected, atol=2e-5, rtol=0)


def test_the_reference_has_the_same_values_with_gradients():
    projected, visible = torch.randn(2, 5, 48, requires_grad=True), torch.tensor([[5], [3]])
    expected = by_loop(projected.detach(), projected.detach(), visible, 2, 16, [0, 1])
    torch.testing.assert_close(attention(projected, projected, visible, 2, 16).double(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("rows", [None, [2, 0]])
def test_the_cache_changes_only_at_its_slots(device, rows):
    cache, projected, slots = torch.zeros(3, 5, 1100), torch.randn(2, 2, 1650), torch.tensor([[4, 1], [0, 2]])
    cache_write(cache, projected, slots, rows and torch.tensor(rows))
    for b, row in enumerate(rows or [0, 1]):
        assert torch.equal(cache[row, slots[b]], projected[b, :, 550:])
    assert cache.count_nonzero() == 4 * 1100


@torch.no_grad()
def test_a_write_on_the_cpu_reaches_the_cache_or_raises():
    projected, slots = torch.randn(1, 1, 16), torch.tensor([[1]])
    cache_write(cache := torch.zeros(1, 2, 16, dtype=torch.float64), projected, slots)
    assert torch.equal(cache[0, 1], projected[0, 0].double())
    with pytest.raises(TypeError):
        cache_write(cache.bfloat16(), projected, slots)


def test_a_wider_cache_keeps_its_first_columns(device):
    cache, projected = torch.zeros(1, 2, 24), torch.randn(1, 1, 16)
    cache_write(cache, projected, torch.tensor([[1]]))
    assert torch.equal(cache[0, 1, 8:], projected[0, 0]) and cache.count_nonzero() == 16


@settings(max_examples=8)
@given(st.integers(1, 80), st.sampled_from([1, 3]), st.sampled_from([1, 2]), st.booleans())
def test_paths_groups_and_bias_equal_a_loop(device, keys, queries, group, causal):
    query, pool, bias = torch.randn(3, queries, 64), torch.randn(1, 90, 128 // group), torch.randn(4, 7)
    paths, rows = torch.randint(90, (2, keys)), torch.tensor([1, 1, 0])
    visible = torch.randint(1, keys + 1, (3, queries if causal else 1))
    result = attention(query, pool, visible, 4, 64, rows, paths, group, bias)
    for b, i, head in torch.ones(3, queries, 4).nonzero().tolist():
        count = int(visible[b, i if causal else 0])
        k, v = pool[0, paths[rows[b], :count]].view(count, 2, -1, 16)[:, :, head // group].unbind(1)
        distance = torch.arange(count) - (count - 1 if causal or queries == 1 else i)
        scores = k @ query[b, i].view(4, 16)[head] / 4 + bias[head, distance.clamp(-3, 3) + 3]
        torch.testing.assert_close(result[b, i].view(4, 16)[head], scores.softmax(0) @ v, atol=2e-5, rtol=0)


def test_rotation_is_a_complex_product(device):
    x, angles, visible = torch.randn(2, 3, 50), torch.randn(9, 6), torch.randint(1, 10, (2, 3))
    turned = torch.complex(*x[..., :36].view(2, 3, 3, 12).chunk(2, 3)) * (1j * angles[visible - 1, None]).exp()
    expected = torch.cat([torch.cat([turned.real, turned.imag], 3).flatten(2), x[..., 36:]], 2)
    torch.testing.assert_close(rotate(x, visible, torch.cat([angles.cos(), angles.sin()], 1), 3), expected)
