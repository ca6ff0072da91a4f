import numpy as np
import torch

from inweave.models import evidence as ev
from inweave.models.inputs import Example
from inweave.models.lexicon import Lexicon

# Token t of the source language translates as t + 10. Token 9 continues a word.
LEXICON = Lexicon(30)
LEXICON.ends[3:] = False
LEXICON.translations[4:9, 0], LEXICON.strengths[4:9, 0], LEXICON.starts[9] = torch.arange(14, 19), 0.5, False
EXAMPLE = Example(
    [0, 4, 5, 8, 6, 2],
    [0, 16, 14, 17, 18, 2],
    [0, 6, 4, 7, 8, 2],
    [[0, 16, 14, 17, 18, 2], (), [0, 15, 2]],
    [0.5, 0, 0.25],
)


def test_words_match_only_as_wholes():
    ids = LEXICON.word_ids(torch.tensor([[0, 4, 9, 4, 2, 1], [0, 4, 4, 9, 9, 2]]))
    assert ids[0, 3] == ids[1, 1] != ids[0, 1] and ids[0, 2] not in ids[1] and ids[0, 5] == 1


def test_the_input_is_marked_against_the_neighbor():
    evidence = ev.gather_evidence([EXAMPLE, Example([0, 4, 2])], LEXICON.tables)
    tokens, positions, marks = evidence.encoder[:, 0].tolist()
    assert (tokens, positions) == ([0, 4, 5, 8, 6, 2, 7], [0, 1, 2, 3, 4, 5, 2])
    assert marks == [ev.SHARED, ev.SHARED, ev.NEW, ev.SHARED, ev.MOVED, ev.SHARED, ev.DROPPED]
    assert evidence.support[0, [14, 15, 17, 5]].tolist() == [
        [0.5, 0, 0, 0, 0, 0],
        [0, 0.5, 0, 0, 0, 0],
        [0, 0, 0.5, 0, 0, 0],
        [0, 0, 0, 0, 1, 0],
    ]
    offered = [(token, origin) for token, origin in evidence.candidates[:2, 0].T.tolist() if token > 2]
    assert offered == [
        *((t, 0) for t in (4, 5, 8, 6)),
        *((t, 1) for t in (14, 15, 18, 16)),
        *((t, 2) for t in (16, 14, 17, 18)),
        (15, 4),
    ]


def test_a_state_knows_which_of_its_pairs_the_neighbor_has():
    evidence = ev.gather_evidence([EXAMPLE], LEXICON.tables)
    state = np.array([0, 16, 14, 18, 20, 2])
    features = ev.state_features(state, state * 0, evidence.support, evidence.candidates)
    in_neighbor = features[:, ev.SUPPORTS + 2 :: ev.ORIGINS].T.tolist()
    assert in_neighbor == [[1, 1, 1, 1, 0, 1], [0, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0]]
