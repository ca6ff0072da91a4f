import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from inweave import InweaveError, Memory
from inweave.retrieval.hints import find_hints, find_nearest

PAIRS = [
    ("open the red file now", "a"),
    ("now file red the open", "b"),
    ("please open the red folder with care", "c"),
    ("window", "d"),
]


def targets(matches):
    return [match and match.target for match in matches]


def test_each_reranker_has_its_own_measure():
    memory = Memory.build(
        [
            ("a b c x x x x x x", "substring"),
            ("a x b x c x d x e", "subsequence"),
            ("a b x d", "edit"),
            ("e d c b a", "tfidf"),
        ]
    )
    for name in ("substring", "subsequence", "edit"):
        retriever = "tfidf-lcs" if name == "substring" else f"tfidf-{name}"
        assert memory.search("A b c d e", 1, retriever)[0].target == name
    assert memory.search("a b c d e", 1, "tfidf") == [("e d c b a", "tfidf", pytest.approx(1))]


@pytest.mark.parametrize("retriever", ["tfidf", "tfidf-edit", "tfidf-lcs", "random"])
def test_only_real_hits(retriever):
    assert len(Memory.build(PAIRS[:2]).search("open", 5, retriever)) == 2
    assert Memory.build([]).search("open", 5, retriever) == []
    assert retriever == "random" or Memory.build(PAIRS).search("zebra", 5, retriever) == []
    assert "a" not in targets(Memory.build(PAIRS).search(PAIRS[0][0], 3, retriever, without=PAIRS[0][0]))


def test_random_repeats_and_ignores_the_words():
    memory = Memory.build((f"text {i}", str(i)) for i in range(1000))
    assert (
        memory.search("text 1", 5, "random")
        == memory.search("text 1", 5, "random")
        != memory.search("text 2", 5, "random")
    )


@pytest.mark.parametrize(
    ("sources", "query"),
    [
        (["ファイルを開けません", "フォルダーを削除しました"], "そのファイルを開けませんでした"),
        (["无法打开文件", "已删除文件夹"], "无法打开该文件"),
        (["ไม่สามารถเปิดแฟ้มได้", "ลบโฟลเดอร์แล้ว"], "ไม่สามารถเปิดแฟ้มนี้ได้"),
        (["फ़ाइल नहीं खुली", "फ़ोल्डर हटाया गया"], "यह फ़ाइल नहीं खुली"),
    ],
)
def test_other_scripts(sources, query):
    best = Memory.build(zip(sources, "ab", strict=True), "ja", "en").search(query)[0]
    assert best.target == "a" and best.score > 0.6


def test_the_oracle_query_searches_targets():
    memory = Memory.build([("close it", "Fenster schließen"), ("close the window", "etwas anderes")])
    assert find_nearest(memory, "close the window now", 1, "tfidf")[0].source == "close the window"
    assert find_nearest(memory, "close the window now", 1, "tfidf", "Fenster schließen") == [
        ("close it", "Fenster schließen", 0.25)
    ]


def test_hints_cover_the_words_that_the_neighbor_lacks():
    memory, text = Memory.build(PAIRS), "open the red window now"
    assert targets(find_hints(memory, text, find_nearest(memory, text, 1, "tfidf-edit"))) == ["a", None, None, "d"]


def test_sentence_vectors_match_by_meaning_and_are_kept(tmp_path):
    pytest.importorskip("sentence_transformers")
    Memory.build([("The automobile is quick.", "car"), ("My soup is very salty.", "soup")]).save(tmp_path)
    retriever = "sentvec:sentence-transformers/all-MiniLM-L6-v2"
    try:
        found = Memory.load(tmp_path).search("My car is very fast.", 5, retriever)
    except InweaveError as error:
        pytest.skip(str(error))
    assert targets(found) == ["car", "soup"]
    written = (tmp_path / "sentvec.safetensors").stat().st_mtime_ns
    assert Memory.load(tmp_path).search("My car is very fast.", 5, retriever) == found
    assert (tmp_path / "sentvec.safetensors").stat().st_mtime_ns == written
    Memory.load(tmp_path).extended([("My car is fast.", "new")]).save(tmp_path)
    assert targets(Memory.load(tmp_path).search("My car is very fast.", 1, retriever)) == ["new"]


def test_repeats_are_counted_and_the_newest_translation_wins(tmp_path):
    Memory.build([*PAIRS, PAIRS[0], ("", "x"), ("window", "newer")]).save(tmp_path)
    memory = Memory.load(tmp_path)
    assert (len(memory), memory.skipped) == (5, 2)
    assert memory.exact(" window ").target == memory.search("window")[0].target == "newer"
    assert memory.exact("Window") is None
    assert memory.extended([PAIRS[3]]).exact("window").target == "d"


def test_a_memory_saved_in_format_1_opens():
    memory = Memory.load(Path(__file__).parent / "format-1")
    assert (list(memory), memory.src, memory.tgt, memory.skipped) == (PAIRS, "en", "fr", 1)
    assert memory.search("the red folder", 4, "tfidf") == Memory.build(PAIRS).search("the red folder", 4, "tfidf")


def test_newer_and_damaged_files_are_refused(tmp_path):
    Memory.build(PAIRS).save(tmp_path)
    path = tmp_path / "memory.safetensors"
    save_file(load_file(path), path, {"inweave": json.dumps({"version": 2})})
    with pytest.raises(InweaveError, match="format 2 is newer"):
        Memory.load(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InweaveError, match="damaged"):
        Memory.load(tmp_path)


ADD = "import os, sys; from inweave import Memory\n{}\nMemory.add_files(sys.argv[1], sys.argv[2:])"


def test_a_kill_during_add_loses_nothing_and_additions_take_turns(tmp_path):
    Memory.build(PAIRS).save(tmp_path / "tm")
    for name in "xy":
        (tmp_path / f"{name}.tsv").write_text(f"{name}\t{name}\n")

    def add(name, before=""):
        return subprocess.Popen([sys.executable, "-c", ADD.format(before), tmp_path / "tm", tmp_path / f"{name}.tsv"])

    assert add("x", "os.fsync = lambda _: os.kill(os.getpid(), 9)").wait() == -9
    assert list(Memory.load(tmp_path / "tm")) == PAIRS
    assert [process.wait() for process in (add("x"), add("y"))] == [0, 0]
    assert sorted(Memory.load(tmp_path / "tm")) == sorted([*PAIRS, ("x", "x"), ("y", "y")])
    assert not list((tmp_path / "tm").glob("*.partial"))
