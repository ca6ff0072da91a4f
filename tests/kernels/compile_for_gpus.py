"""Compile every launch that the models make for real GPUs, with none present, and print each kernel's resources."""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from inweave.kernels import Directions, Norm
from inweave.kernels.gpu import attention, cosine, edits, launch, linear, pointer, sampling
from inweave.kernels.pointer import Candidates

launches = {}


def note(kernel, *args, grid, warmup, **options):
    signature, constants, aligned = {}, {}, {}
    for index, (parameter, value) in enumerate(zip(kernel.params, args, strict=True)):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        signature[parameter.name] = mangle_type(value)
        if torch.is_tensor(value):
            aligned[index,] = [["tt.divisibility", 16]]
        else:  # otherwise Triton would compile again for each kind of length
            assert isinstance(value, float) or parameter.do_not_specialize, parameter.name
    launches[kernel.__name__, repr((signature, constants))] = (
        ASTSource(kernel, signature, constants, aligned),
        options,
    )


def launch_all(length, dtype):
    """At gpt2-xl's width."""
    ids, x = torch.zeros(1, length, dtype=torch.long), torch.zeros(1, 1, 1600, dtype=dtype)
    table, one = x[0].repeat(length, 1), ids[:, 0]
    norm, directions, logits = Norm(x[0, 0], x[0, 0], 1e-5), Directions.of(table), x[0, :, :length]
    edits.edit_oracle(ids, ids)
    edits.delete_tokens(ids, ids.bool())
    edits.insert_placeholders(ids, ids[:, 1:], length)
    linear.embed(ids, table, ids, table, 1.0)
    linear.layer_norm(table, norm)
    linear.linear(x, table, logits[0], norm, "gelu_tanh")
    linear.linear(x.repeat(1, 1, 4), table.repeat(1, 4), logits[0], None, "gelu", logits[None])
    linear.linear(x, table, activation="relu")
    linear.linear(x.repeat(1, 3, 1), table, logits[0], norm, "gelu_tanh", logits.repeat(1, 3, 1))
    linear.linear(x[..., :30].repeat(1, 3, 1), table[:, :30].contiguous())
    candidates = Candidates(ids, ids, ids, table[None, :, :10], table[None, :, :96], logits[0])
    pointer.choose_token(logits, x[0], ids.expand(4, -1)[:, :1], candidates, 1.0)
    cache = table.repeat(1, 2)[None]
    for rows in (None, one):
        attention.cache_write(cache, x.repeat(1, 1, 3), ids[:, :1], rows)
        attention.attention(x.repeat(1, 1, 3), cache, ids[:, :1], 25, 1600, rows)
    attention.attention(x, cache[..., :640], ids[:, :1], 25, 1600, one, ids, 5)
    attention.attention(x[..., :1536], cache, ids[:, :1], 12, 1536, one, None, 1, table[:, :257])
    attention.rotate(x, ids[:, :1], table[:, :64], 25)
    linear.linear(x, table, None, norm._replace(bias=None), "silu")
    linear.gate(x, "silu")
    linear.embed(ids, table, ids, None, 1.0)
    cosine.r2t_shift(ids, directions)
    cosine.r2t_scores(logits, ids, directions, 7.0)
    sampling.sample(logits, one, 1.0, 0.9)
    sampling.sample(logits, one, 1.0, 0.9, logits.float(), one.float(), one)


def resources(source, options, capability):
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name], text=True
        )
    registers, stack, local = (int(re.search(rf"\b{name}:(\d+)", usage)[1]) for name in ("REG", "STACK", "LOCAL"))
    return {"sm": capability, "registers": registers, "spilled": stack + local, "shared": compiled.metadata.shared}


if __name__ == "__main__":
    JITFunction.run = note
    for capability in map(int, sys.argv[1:]):
        launches.clear()
        launch.starts_early = lambda _, early=capability >= 90: early
        for dtype in (torch.float16, torch.bfloat16, torch.float32):
            for length in [*range(1, 201), 1000] if dtype == torch.float16 else [20]:
                launch_all(length, dtype)
        for (name, _), (source, options) in launches.items():
            print(json.dumps({"kernel": name, **resources(source, options, capability)}))
