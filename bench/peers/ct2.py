"""CTranslate2 in int8, on as many threads as PyTorch uses."""

import pytest
import torch


def library():
    return pytest.importorskip("ctranslate2", reason="pip install ctranslate2")


def _open(kind, folder):
    return getattr(library(), kind)(str(folder), compute_type="int8", intra_threads=torch.get_num_threads())


def pretrained(name, kind, folder):
    library().converters.TransformersConverter(name).convert(str(folder), quantization="int8", force=True)
    return _open(kind, folder)


def translator(network, folder):
    """Our `Autoregressive` network in float32, with its ids as tokens."""
    specs, sizes = library().specs, network.architecture
    layers, shape = (sizes.encoder_layers, sizes.decoder_layers), sizes.encoder
    spec = specs.TransformerSpec.from_config(layers, shape.heads, pre_norm=shape.pre_norm)

    def put(theirs, ours):
        weight, bias = (None if x is None else x.detach().numpy() for x in (ours.weight, ours.bias))
        if weight.ndim == 1:
            theirs.gamma, theirs.beta = weight, bias
        else:
            theirs.weight = weight
            if bias is not None:
                theirs.bias = bias

    for side, stack in ((spec.encoder, network.encoder), (spec.decoder, network.decoder)):
        embeddings = side.embeddings[0] if side is spec.encoder else side.embeddings
        embeddings.weight = network.embedding.weight.detach().numpy()
        side.position_encodings.encodings = network.embedding.positions.numpy()
        if stack.norm is not None:
            put(side.layer_norm, stack.norm)
        for theirs, ours in zip(side.layer, stack.layers, strict=True):
            parts = [(theirs.self_attention, ours.attention, theirs.self_attention.linear)]
            parts += [(theirs.ffn, ours.feed_forward, [theirs.ffn.linear_0, theirs.ffn.linear_1])]
            if ours.cross is not None:
                parts += [(theirs.attention, ours.cross, theirs.attention.linear[::2])]
                put(theirs.attention.linear[1], ours.cross.context)
            for block, own, (into, out) in parts:
                put(block.layer_norm, own.norm)
                put(into, own.into)
                put(out, own.out)
    put(spec.decoder.projection, network.output)
    names = tokens(range(sizes.vocabulary))
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names)
    spec.config.decoder_start_token = "</s>"
    spec.validate()
    spec.optimize("int8")
    spec.save(str(folder))
    return _open("Translator", folder)


def tokens(ids):
    return [("<s>", "<pad>", "</s>", "<unk>")[i] if i < 4 else str(i) for i in ids]
