"""Dissonance at the class counts of ogbn-products and ogbn-papers100M, against its definition."""

import numpy as np
import pytest
import torch

import graphuq as gq


def by_definition(log_evidence):
    """Σ_k b_k · Σ_j≠k b_j Bal(b_j, b_k) / Σ_j≠k b_j in float64, averaged over the samples."""
    evidence = np.exp(log_evidence.double().numpy())
    belief = evidence / (evidence + 1).sum(-1, keepdims=True)
    own, other = belief[..., :, None], belief[..., None, :]
    others = other * (1 - np.eye(belief.shape[-1]))
    balance = 1 - np.abs(own - other) / (own + other)
    return (belief * (others * balance).sum(-1) / others.sum(-1)).sum(-1).mean(0)


@pytest.mark.parametrize("classes", [47, 172])
@pytest.mark.parametrize("samples", [1, 17])
def test_dissonance(classes, samples, device):
    spread = torch.tensor([0, 0.1, 1, 3, 8, 1, 1, 1, 1])
    log_evidence = spread[:, None] * torch.randn(samples, len(spread), classes)
    log_evidence[:, 5, -1] += 12  # one class wins
    log_evidence[:, 6, [0, -1]] = 12  # two conflict
    log_evidence[:, 7] -= 10  # hardly any evidence
    log_evidence[:, 8] += 30  # much for every class
    dissonance = gq.ops.dirichlet_uncertainty(log_evidence.to(device)).dissonance.cpu()
    np.testing.assert_allclose(dissonance, by_definition(log_evidence), rtol=1e-5)
    assert dissonance[5] < 0.01 and dissonance[6] > 0.99
