import os
import subprocess
import sys

import llvmlite.binding
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from inweave import InweaveError
from inweave.kernels import Norm, embed, gate, layer_norm, linear, use_backend
from inweave.kernels.int8 import Int8Weight

FUNCTIONS = {None: torch.clone, "relu": F.relu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}
FUNCTIONS["silu"] = F.silu
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 2e-1}


def operands(rows, inputs, outputs, extras, dtype=torch.float32):
    x, weight = torch.randn(inputs, rows).T, torch.randn(outputs, inputs) / inputs**0.5
    bias, gain, shift, residual = (torch.randn(size).to(dtype) for size in (outputs, inputs, inputs, (rows, outputs)))
    return (x.to(dtype), weight.to(dtype), *((bias, Norm(gain, shift, 1e-5), residual) if extras else (None,) * 3))


def in_float64(x, weight, bias, norm, activation, residual):
    x = x.double()
    if norm:
        x = (x - x.mean(1, True)) / (x.var(1, False, True) + norm.eps).sqrt() * norm.weight + norm.bias
    y = FUNCTIONS[activation](x @ weight.double().T + (0 if bias is None else bias))
    return y + (0 if residual is None else residual)


@settings(max_examples=16)
@example(19, 1100, 37, "gelu", True, torch.float16)
@example(3, 7, 1, None, False, torch.float16)
@given(
    st.sampled_from([1, 2, 3, 5, 70]), st.sampled_from([7, 64, 200, 1100]), st.integers(1, 70),
    st.sampled_from(list(FUNCTIONS)), st.booleans(), st.sampled_from(list(TOLERANCES)),
)  # fmt: skip
def test_linear_equals_float64(device, rows, inputs, outputs, activation, extras, dtype):
    x, weight, bias, norm, residual = operands(rows, inputs, outputs, extras, dtype)
    y = linear(x, weight, bias, norm, activation, residual).double()
    torch.testing.assert_close(
        y, in_float64(x, weight, bias, norm, activation, residual), atol=TOLERANCES[dtype], rtol=0
    )


@given(
    st.sampled_from([1, 2, 4, 5, 6, 9, 130]),
    st.sampled_from([5, 64, 100, 768]),
    st.sampled_from([1, 64, 65, 700]),
    st.booleans(),
)
def test_int8_is_close_and_the_same_in_any_batch(rows, inputs, outputs, extras):
    torch.manual_seed(0)
    x, weight, bias, norm, residual = operands(rows, inputs, outputs, extras)
    packed, expected = Int8Weight.quantize(weight), in_float64(x, weight, bias, norm, "gelu_tanh", residual)
    assert ((packed.dequantize() - weight).norm(dim=1) <= weight.norm(dim=1) / 80).all()
    with torch.no_grad():
        y = linear(x, packed, bias, norm, "gelu_tanh", residual)
        alone = linear(x[-1:], packed, bias, norm, "gelu_tanh", residual[-1:] if extras else None)
    assert (y - expected).abs().max() < 0.12
    assert (y - expected).abs().mean() < 0.03
    torch.testing.assert_close(alone, y[-1:], atol=1e-6, rtol=1e-6)


def test_int8_keeps_nan():
    x = torch.ones(1, 64)
    x[0, 3] = torch.nan
    with torch.no_grad():
        assert linear(x, Int8Weight.quantize(torch.ones(2, 64))).isnan().all()


EXACT_INTEGERS = """
import torch
from inweave.kernels import linear
from inweave.kernels.cpu import dot
from inweave.kernels.int8 import TURN, Int8Weight
x, weight = torch.randint(-127, 128, (5, 128)).float(), torch.randint(-127, 128, (70, 128)).float()
x[:, ::64], weight[:, 0] = 127, -127  # so that every scale is one
a, b = ((side.view(-1, 64) @ TURN).view(side.shape) for side in (x / 64, weight))
with torch.no_grad():
    assert dot.WIDE < 16 and torch.equal(linear(a, Int8Weight.quantize(b)), x @ weight.T)
"""


@pytest.mark.parametrize(
    ("cpu", "features"), [("generic", ""), ("haswell", "+avx,+avx2,+fma"), ("haswell", "+avx,+avx2,+fma,+avxvnni")]
)
def test_int8_is_exact_on_other_cpus(tmp_path, cpu, features):
    if features and not llvmlite.binding.get_host_cpu_features().get(last := features.rpartition("+")[2]):
        pytest.skip(f"this CPU lacks {last}")
    generic = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EXACT_INTEGERS], env=os.environ | generic, check=True)


def test_norm_and_embedding(device):
    x, norm = torch.randn(2, 3, 1030) + 50, Norm(torch.randn(1030), torch.randn(1030), 1e-5)
    torch.testing.assert_close(layer_norm(x, norm), F.layer_norm(x, (1030,), *norm), atol=2e-4, rtol=0)
    table, places, tokens = torch.randn(9, 1030), torch.randn(4, 1030), torch.randint(9, (2, 3))
    positions = torch.arange(3).expand(2, 3)
    torch.testing.assert_close(embed(tokens, table, positions, places, 2.0), table[tokens] * 2 + places[:3])
    torch.testing.assert_close(embed(tokens, table, positions, None, 2.0), table[tokens] * 2)


def test_rms_norm_and_the_gate(device):
    x, norm, weight = torch.randn(2, 2060) + 1, Norm(torch.randn(2060), None, 1e-5), torch.randn(3, 2060) / 45
    expected = x * (x.square().mean(1, True) + 1e-5).rsqrt() * norm.weight
    torch.testing.assert_close(layer_norm(x, norm), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(linear(x, weight, None, norm), expected @ weight.T, atol=1e-4, rtol=0)
    torch.testing.assert_close(gate(x, "silu"), x[:, :1030] * x[:, :1030].sigmoid() * x[:, 1030:], atol=1e-5, rtol=0)


def test_a_back_end_asked_for_by_name_runs_or_raises(monkeypatch):
    x = torch.ones(1, 4)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InweaveError, match="needs a CUDA device"), use_backend("triton"), torch.no_grad():
        linear(x, x)
    with pytest.raises(InweaveError, match="no gradients"), use_backend("cpu"):
        linear(x, x)
    with pytest.raises(InweaveError, match="unknown back end"), use_backend("tpu"):
        pass
