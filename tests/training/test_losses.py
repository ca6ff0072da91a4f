import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from inweave.models.blocks import Linear, Shape
from inweave.models.inputs import Example
from inweave.models.seq2seq import Architecture, Levenshtein
from inweave.training import losses
from inweave.training.optimizer import orthogonalized


@given(st.sampled_from([1, 5, 600]), st.sampled_from([0.0, 0.1]))
def test_blockwise_cross_entropy_equals_pytorchs(rows, smoothing):
    torch.manual_seed(0)
    head, hidden, labels = (
        Linear(8, 50, bias=False),
        torch.randn(rows, 8, requires_grad=True),
        torch.randint(50, (rows,)),
    )
    torch.nn.init.normal_(head.weight)
    ours = losses.cross_entropy(head, hidden, labels, smoothing)
    theirs = F.cross_entropy(head(hidden), labels, label_smoothing=smoothing)
    torch.testing.assert_close(
        *((x, *torch.autograd.grad(x, (hidden, head.weight))) for x in (ours, theirs)), atol=1e-4, rtol=0
    )


def test_thinning_keeps_a_uniform_share_and_never_all():
    torch.manual_seed(0)
    kept = losses.thinned(torch.tensor([[0, 4, 5, 6, 7, 2, 1]] * 4000))
    assert ((kept > 2).sum(1).bincount(minlength=5) / 4000).tolist() == pytest.approx([0.25] * 4 + [0], abs=0.03)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_the_papers_roll_in(monkeypatch, alpha):
    """Deletion sees the neighbor. Insertion sees what is left of it, or with probability alpha a thinned target."""
    torch.manual_seed(0)
    network, states = Levenshtein(Architecture(Shape(8, 8, 1), Shape(8, 8, 1), 1, 1, 20)), []
    network.randomize()
    decode = network.decode
    monkeypatch.setattr(network, "decode", lambda state, *rest: states.append(state) or decode(state, *rest))
    neighbor, target = [0, 4, 10, 5, 11, 2], [0, 4, 5, 6, 7, 8, 2]
    losses.paper_loss(network, [Example([0, 9, 2], neighbor)] * 50, torch.tensor([target] * 50), alpha)
    assert states[0].tolist() == [neighbor] * 50
    seen = set(states[1].flatten().tolist()) - {0, 1, 2}
    assert seen == {4, 5, 6, 7, 8} if alpha else seen <= {4, 5}


def test_orthogonalization_keeps_singular_vectors():
    torch.manual_seed(0)
    matrices = torch.randn(3, 40, 10)
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalized(matrices) @ v.mT
    assert (core - torch.eye(10)).abs().max() < 0.35
    assert (core * (1 - torch.eye(10))).abs().max() < 1e-3
