import json
import re
import shutil

import pytest
import torch

from inweave import InweaveError, Memory, Translator
from inweave.models.fairseq import read_dictionary
from inweave.models.hub import read_pickled


def expected(folder):
    cases = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    assert len(cases) == 60
    return cases, [case["source"] for case in cases]


@pytest.mark.parametrize("batch_size", [1, 8])
def test_levenshtein_outputs_and_iterations(data, batch_size):
    cases, sources = expected(data / "fairseq/levenshtein")
    translator = Translator.from_pretrained(editor=data / "fairseq/levenshtein", max_rounds=9)
    results = list(translator.translate_many(sources, batch_size))
    assert [(x.text, x.iterations) for x in results] == [(case["output"], case["iterations"]) for case in cases]
    assert sum("round limit" in x.flags for x in results) == 2


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(("beam", "key"), [(1, "output"), (4, "output_beam4")])
def test_transformer_outputs(data, beam, key, batch_size):
    cases, sources = expected(data / "fairseq/transformer")
    translator = Translator.from_pretrained(model=data / "fairseq/transformer/checkpoint.pt", beam=beam)
    assert [x.text for x in translator.translate_many(sources, batch_size)] == [case[key] for case in cases]


def test_the_older_layout_gives_the_same_outputs(data, tmp_path):
    folder = data / "fairseq/levenshtein"
    content, weights = read_pickled(folder / "checkpoint.pt"), {}
    for name, tensor in content["model"].items():
        if found := re.fullmatch(r"(.*)\.q_proj\.(\w+)", name):
            weights[f"{found[1]}.in_proj_{found[2]}"] = torch.cat(
                [content["model"][name.replace("q_", f"{x}_")] for x in "qkv"]
            )
        elif not re.search("[kv]_proj", name):
            for index, norm in enumerate(
                ["self_attn", "final"] if name.startswith("enc") else ["self_attn", "encoder_attn", "final"]
            ):
                name = name.replace(f"{norm}_layer_norm", f"layer_norms.{index}")
            weights[name.replace("output_projection.weight", "embed_out")] = tensor
    torch.save({"model": weights, "args": content["cfg"]["model"]}, tmp_path / "model.pt")
    shutil.copy(folder / "dict.txt", tmp_path)
    cases, sources = expected(folder)
    translator = Translator.from_pretrained(editor=tmp_path, max_rounds=9)
    assert [x.text for x in translator.translate_many(sources)] == [case["output"] for case in cases]


def test_an_unknown_word_in_a_neighbor_is_flagged_and_no_placeholder(data):
    memory = Memory.build([("s12 s9 s23 s18", "t12 ☃ t23 t18")])
    translator = Translator.from_pretrained(memory, method="neighbor-edit", editor=data / "fairseq/levenshtein")
    result = translator.translate("s12 s23 s18")
    assert "unknown word" in result.flags and result.text == "t12 t23 t18"


def test_a_pickle_that_runs_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model": Payload()}, tmp_path / "checkpoint.pt")
    with pytest.raises(InweaveError, match="unsafe to unpickle"):
        Translator.from_pretrained(editor=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_dictionary_lines(tmp_path):
    path = tmp_path / "dict.txt"
    path.write_text("a 5\nmadeupword0000 0\n7 1\na 2 #fairseq:overwrite\n")
    assert read_dictionary(path).encode("7 a b") == [0, 6, 7, 3, 2]
    path.write_text("a 5\nb\n")
    with pytest.raises(InweaveError, match="line 2"):
        read_dictionary(path)
