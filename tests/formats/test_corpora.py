import functools
import json
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from inweave.formats.parallel import read_pairs
from inweave.formats.stories import read_stories


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Zips the given members, and returns their address on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(members):
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
        return f"http://127.0.0.1:{server.server_port}/set.zip"

    yield publish
    server.shutdown()
    server.server_close()


def test_art_rows_become_stories(cli, serve, tmp_path):
    rows = [("A.", "x", "y", "1"), ("B.", "p", "q", "2"), ("A.", "z", "x", "2")]
    text = "".join(
        json.dumps({"obs1": a, "obs2": "Z.", "hyp1": b, "hyp2": c, "label": d}) + "\n" for a, b, c, d in rows
    )
    members = {
        "anlg/dev-w-comet-preds.jsonl": text,
        "../test-w-comet-preds.jsonl": text,
        "__MACOSX/._dev-w-comet-preds.jsonl": "?",
    }
    assert cli("data", "art", "--archive", serve(members), "--output", tmp_path / "data")[0] == 0
    for split in ("dev", "test"):
        stories = read_stories(tmp_path / f"data/art/{split}.jsonl")
        assert [story[:3] for story in stories] == [("A.", "Z.", ["x", "x"]), ("B.", "Z.", ["q"])]


def test_jrc_acquis_is_tokenized_without_duplicates_and_split_by_the_seed(cli, serve, tmp_path):
    english, german = (
        [form.format(i % 50) for i in range(120)]
        for form in ("It's Article {} (a&b), no.", "Artikel {} (a&b), z.B. nein.")
    )
    english[70] = english[70].replace(",", " ,")  # a duplicate only once tokenized
    address = serve({"JRC-Acquis.de-en.en": "\n".join(english), "JRC-Acquis.de-en.de": "\n".join(german), "README": ""})

    def splits(seed):
        assert cli("data", "jrc-acquis", "--archive", address, "--output", tmp_path, "--seed", seed)[0] == 0
        return [
            read_pairs([tmp_path / f"jrc-acquis/{name}.en-de.tsv"], "en", "de") for name in ("train", "dev", "test")
        ]

    train, dev, test = splits(1)
    assert (len(train), len(dev), len({*train, *dev, *test})) == (40, 5, 50)
    assert ("It 's Article 7 ( a & b ) , no .", "Artikel 7 ( a & b ) , z.B. nein .") in train + dev + test
    assert splits(1) == [train, dev, test] != splits(2)


def test_a_missing_or_wrong_archive_is_one_line(cli, serve, tmp_path):
    address = serve({"other.txt": ""})
    for archive, message in ((address + "x", "404"), (address, "expected one file ending in dev-w-comet")):
        status, _, messages = cli("data", "art", "--archive", archive, "--output", tmp_path / "data")
        assert status == 2 and message in messages and not (tmp_path / "data").exists()
