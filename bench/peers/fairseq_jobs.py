"""Runs in fairseq's environment: reads a job's inputs as JSON, and prints its result and timings."""

import argparse
import json
import sys
import time

import torch
from fairseq.data import Dictionary
from fairseq.models.nat import levenshtein_transformer, levenshtein_utils


def oracle(state, target):
    """Deletion labels only, which is half of what ours gives."""
    state, target = torch.tensor(state), torch.tensor(target)
    return lambda: levenshtein_utils._get_del_targets(state, target, 1)


def rounds(vocabulary, length, kept):
    """Transformer base. In each round it reads the state, what is `kept` of it, and that with placeholders.

    A last round only confirms. Linear layers are in int8, which is faster than float32.
    """
    dictionary = Dictionary()
    for token in range(vocabulary - len(dictionary)):
        dictionary.add_symbol(str(token))
    task = argparse.Namespace(source_dictionary=dictionary, target_dictionary=dictionary)
    options = argparse.Namespace(share_all_embeddings=True)
    levenshtein_transformer.levenshtein_base_architecture(options)
    model = levenshtein_transformer.LevenshteinTransformerModel.build_model(options, task).eval()
    dense = {name for name, _ in model.named_modules() if name.endswith((".fc1", ".fc2", "output_projection"))}
    model = torch.ao.quantization.quantize_dynamic(model, dense)
    tokens = torch.randint(4, vocabulary, (1, length))

    @torch.inference_mode()
    def translate():
        given = {"normalize": True, "encoder_out": model.forward_encoder([tokens, torch.tensor([length])])}
        for size in [*kept, length]:
            model.decoder.forward_word_del(prev_output_tokens=tokens, **given)[0].max(2)
            model.decoder.forward_mask_ins(prev_output_tokens=tokens[:, :size], **given)[0].max(2)
            if size < length:
                words = model.decoder.forward_word_ins(prev_output_tokens=tokens, **given)[0].max(2)[1]
        return words

    return translate


if __name__ == "__main__":
    job, taken = globals()[sys.argv[1]](**json.load(sys.stdin)), []
    for _ in range(12):
        start = time.perf_counter()
        result = job()
        taken.append(time.perf_counter() - start)
    print(json.dumps([result.tolist(), taken[2:]]))
