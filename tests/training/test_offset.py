"""The default recipe's class offsets, where the experts have learnt little. All inputs are generated."""

import itertools

import pytest
import torch

import graphuq as gq
from graphuq.heads.dirichlet import Dirichlet
from graphuq.methods.blend.offset import fit_offset


def test_a_fit_of_three_epochs_gives_a_model():
    data = gq.synthetic_graph(400, 2000, 20, 3)
    result = gq.fit(data, seed=3, epochs=3).predict(data, seed=0)
    assert (result.label == data.y)[data.test_mask].double().mean() > 0.6


@pytest.mark.parametrize("scale", [1e-3, 0.03, 1, 1e5])
def test_evidence_of_any_scale_gives_offsets_that_the_prior_allows(scale):
    for nodes, classes, margin in itertools.product((1, 170, 3000), (2, 3), (2, 10)):
        labels = torch.randint(classes, (nodes,))
        scores = torch.randn(nodes, classes) + margin * torch.eye(classes)[labels] + 3 * torch.randn(classes)
        at_zero = torch.nn.functional.nll_loss(Dirichlet.predictive(scale * scores), labels)
        # Any further, and the prior's term alone would exceed the loss of no offset.
        assert fit_offset(scale * scores, labels, Dirichlet.predictive).square().sum() <= nodes * at_zero
