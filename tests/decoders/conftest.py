import pytest

from inweave import Memory
from inweave.formats.parallel import read_pairs


@pytest.fixture(scope="module")
def memory(examples):
    return Memory.load(examples / "memory.en-de.tsv")


@pytest.fixture(scope="module")
def pairs(examples):
    return read_pairs([examples / "test.en-de.tsv"], "en", "de")
