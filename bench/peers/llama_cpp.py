"""llama.cpp in Q8_0, timed by its own benchmark programs, which do not sample."""

import json
import subprocess

import pytest
import torch

HINT = "give --llama-cpp DIR/bin, after: pip install gguf; micromamba create -p DIR -c conda-forge 'llama.cpp=*=cpu*'"


def convert(model, path):
    """Write our float32 `CausalLM` as GGUF. It has no vocabulary and is for timing only."""
    gguf, size, shape = pytest.importorskip("gguf", reason=HINT), model.size, model.size.shape
    writer = gguf.GGUFWriter(path, "llama" if size.frequencies else "gpt2")
    writer.add_context_length(size.max_length)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_block_count(size.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.heads // shape.group)
    (writer.add_layer_norm_rms_eps if shape.rms else writer.add_layer_norm_eps)(shape.eps)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(size.vocabulary)
    tensors, modules = {"token_embd.weight": model.tokens}, {"output_norm": model.body.norm}
    for i, layer in enumerate(model.body.layers):
        attention, dense = layer.attention, layer.feed_forward
        own = {"attn_norm": attention.norm, "attn_output": attention.out, "ffn_norm": dense.norm, "ffn_down": dense.out}
        if size.frequencies:
            split = *attention.into.weight.split([shape.queries, shape.keys, shape.keys]), *dense.into.weight.chunk(2)
            names = "attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"
            tensors |= {f"blk.{i}.{name}.weight": x for name, x in zip(names, split, strict=True)}
        else:
            own |= {"attn_qkv": attention.into, "ffn_up": dense.into}
        modules |= {f"blk.{i}.{name}": module for name, module in own.items()}
    for name, module in modules.items():
        tensors[f"{name}.weight"] = module.weight
        if not size.frequencies:
            tensors[f"{name}.bias"] = module.bias
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quants.quantize(tensor.numpy(), kind), raw_dtype=kind)
    if not size.frequencies:
        writer.add_tensor("position_embd.weight", model.positions.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seconds(programs, path, batch, prompt, new):
    """Several timings, with flash attention on or off, whichever is faster."""

    def run(program, options):
        command = [programs / program, "-m", path, "-t", str(torch.get_num_threads()), *options.split()]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    if batch == 1:
        results = run("llama-bench", f"-p 0 -n 0 -pg {prompt},{new} -r {5 if prompt < 100 else 3} -fa 0,1 -o jsonl")
        assert all((result["n_prompt"], result["n_gen"]) == (prompt, new) for result in results)
        return min(([taken / 1e9 for taken in result["samples_ns"]] for result in results), key=sum)
    options = f"-npp {prompt} -ntg {new} -npl {batch},{batch} -c 8192 --output-format jsonl -fa"
    return min(
        ([result["t"] for result in run("llama-batched-bench", f"{options} {x}")] for x in ("on", "off")), key=sum
    )
