"""How much each expert counts."""

import torch
from torch import Tensor

from ...core.minimising import minimise
from ...core.temperature import best_temperature

_WEIGHT_PRECISION, _OFFSET_PRECISION = 10.0, 2.0
_NODES_PER_DOUBT = 20  # held-out nodes, for each unit by which they may move an expert's temperature
_NEGLIGIBLE = 0.02  # a share that is not worth an expert's time in every prediction
_LEAST_LOG_PROB = -20.0  # so that no expert alone can rule a class out


def opinion(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1).clamp_(min=_LEAST_LOG_PROB)


def fit_weights(opinions: Tensor, labels: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the logits Σ weight · opinion + offset, from the held-out nodes' opinions [experts, nodes, K].

    Returns the weights, the offsets, and each expert's share of the logits' spread. The prior is of the
    weights once each expert is at its best temperature, and decides where the nodes are few. The offsets
    correct for training nodes that were not drawn in the classes' true proportions.
    """
    opinions, labels, prior = opinions.cpu().double(), labels.cpu(), prior.double() / prior.sum()
    if not len(labels):
        return prior, opinions.new_zeros(opinions.shape[2]), prior
    bound = 1 + len(labels) / _NODES_PER_DOUBT
    temperatures = torch.stack([best_temperature(own, labels) for own in opinions]).clamp_(1 / bound, bound)
    opinions /= temperatures.view(-1, 1, 1)
    roots, offset = prior.sqrt().requires_grad_(), opinions.new_zeros(opinions.shape[2], requires_grad=True)

    def posterior() -> Tensor:
        weights = roots.square()
        logits = torch.tensordot(weights, opinions, 1) + offset
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        of_weights = _WEIGHT_PRECISION * (weights - prior).square().sum()
        return loss + (of_weights + _OFFSET_PRECISION * offset.square().sum()) / 2

    minimise(posterior, [roots, offset], 60)
    weights, offset = roots.detach().square(), offset.detach()
    # An expert that says the same of every node has no say, whatever its weight.
    spreads, means = torch.std_mean(opinions - opinions.mean(2, keepdim=True), 1, correction=0)
    says = weights * spreads.mean(1) + 1e-9 * prior
    is_kept = says >= _NEGLIGIBLE * says.sum()
    offset += (weights * ~is_kept) @ means
    return is_kept * weights / temperatures, offset, is_kept * says / says[is_kept].sum()
