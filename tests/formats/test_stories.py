import pytest

from inweave import InweaveError
from inweave.formats.stories import read_stories


@pytest.mark.parametrize(
    ("text", "references"),
    [
        ('{"left": "A, a.", "right": "E."}\n\n', []),
        ('{"obs1": "A, a.", "obs2": "E.", "hyp1": "x", "hyp2": "y", "label": "2"}', ["y"]),
        ("My stories\n\nRIGHT\tLeft\nE.\tA, a.\n", []),
        ("left;right\r\nA, a.;E.\r\n;\r\n", []),
        (
            'storyid,storytitle,sentence1,sentence2,sentence3,sentence4,sentence5\n1,,"A, a.",B.,C.,D.,E.\n',
            ["B. C. D."],
        ),
        (
            "InputSentence1,InputSentence2,InputSentence3,InputSentence4,RandomFifthSentenceQuiz1,"
            'RandomFifthSentenceQuiz2,AnswerRightEnding\n"A, a.",B.,C.,D.,Wrong.,E.,2\n',
            ["B. C. D."],
        ),
    ],
)
def test_layouts(tmp_path, text, references):
    (tmp_path / "stories").write_text(text)
    assert [story[:3] for story in read_stories(tmp_path / "stories")] == [("A, a.", "E.", references)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no stories"),
        ('{"left": "a", "right": "b"}\n{"left": ', "line 2: expected one JSON object"),
        ('{"left": "a", "right": 5}', "line 1: right is not text"),
        ("a,b\nc,d\n", "line 1: no header"),
        ("left,right\na,b\nc, and more,d\n", "line 3: more cells"),
    ],
)
def test_faults_name_the_line(tmp_path, text, message):
    (tmp_path / "stories").write_text(text)
    with pytest.raises(InweaveError, match=message):
        read_stories(tmp_path / "stories")


def test_the_public_sets(data):
    dev = read_stories(data / "art/dev.jsonl")
    assert (len(dev), sum(len(story.references) for story in dev)) == (1780, 7252)
    assert read_stories(data / "art/original-layout.jsonl")[0].references == ["The car slipped down a hill."]
    assert len(read_stories(data / "rocstories/test.csv")) == 1000
    assert read_stories(data / "rocstories/cloze_val_spring2016.csv")[0].right == "He is happy now."
