"""The textbook formulas that all peers share, in float32.

Classes run along the first axis: torch vectorises badly over a short last one.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_GKDE_HOPS = 6  # a node further away adds less than float32 can show


def concrete(shape: torch.Size, keep_logit: Tensor, temperature: float) -> Tensor:
    """A relaxed Bernoulli mask."""
    noise = torch.rand(shape, device=keep_logit.device).logit_(eps=2**-24)
    return noise.add_(keep_logit).div_(temperature).sigmoid_()


def by_block(product: Callable[[Tensor], Tensor], x: Tensor, blocks: int) -> Tensor:
    """Each run of columns under a mask of its own."""
    if blocks == 1:
        return product(x)
    return torch.cat([product(block) for block in x.tensor_split(blocks, dim=1)], dim=1)


def summed_measures(log_evidence: Tensor) -> dict[str, Tensor]:
    """Over the samples of a chunk [N, samples, K]."""
    measures = _measures(log_evidence.permute(2, 1, 0).contiguous())
    return {name: values.sum(-2) for name, values in measures.items()}


def uncertainty(chunks: Iterable[dict[str, Tensor]], samples: int) -> dict[str, Tensor]:
    """The fields of `graphuq.ops.Uncertainty`, from each chunk's `summed_measures`."""
    sums: dict[str, Tensor] = {}
    for chunk in chunks:
        sums = {name: sums.get(name, 0) + values for name, values in chunk.items()}
    means = {name: total / samples for name, total in sums.items()}
    entropy = _entropy(means["probs"])
    return means | {
        "probs": means["probs"].t(),
        "entropy": entropy,
        "epistemic": entropy - means["aleatoric"],
    }


def _measures(log_evidence: Tensor) -> dict[str, Tensor]:
    evidence = log_evidence.exp()
    alpha, classes = evidence + 1, len(evidence)
    strength = alpha.sum(0)
    probs = alpha / strength
    log_beta = alpha.lgamma().sum(0) - strength.lgamma()
    expected_log = (strength - classes) * strength.digamma() - (evidence * alpha.digamma()).sum(0)
    return {
        "probs": probs,
        "vacuity": classes / strength,
        "dissonance": _dissonance(evidence / strength),
        "aleatoric": _entropy(probs),
        "differential_entropy": log_beta + expected_log,
    }


def _entropy(probs: Tensor) -> Tensor:
    return (probs * probs.log()).sum(0) / -math.log(len(probs))


def _dissonance(belief: Tensor) -> Tensor:
    """The balance of two beliefs is symmetric, so each pair is visited once."""
    balanced, others = torch.zeros_like(belief), torch.zeros_like(belief)
    for k in range(len(belief) - 1):
        own, later = belief[k], belief[k + 1 :]
        half_balance = torch.minimum(own, later).div_(own + later)
        balanced[k].add_((half_balance * later).sum(0))
        balanced[k + 1 :].addcmul_(half_balance, own)
        others[k].add_(later.sum(0))
        others[k + 1 :].add_(own)
    return 2 * balanced.div_(others).mul_(belief).sum(0)


def gkde_prior(
    propagate: Callable[[Tensor], Tensor], nodes: Tensor, labels: Tensor, shape: tuple[int, int]
) -> Tensor:
    """α [N, K] at σ = 1, by a search from all labelled nodes at once.

    `propagate` sums over each node's neighbours and itself, with any positive weights.
    """
    one_hot = torch.nn.functional.one_hot(labels, shape[1]).float()
    reached = one_hot.new_zeros(shape[0], len(nodes))
    reached[nodes, torch.arange(len(nodes), device=nodes.device)] = 1
    alpha, before = 1 + reached @ one_hot, reached @ one_hot
    for hops in range(1, _GKDE_HOPS + 1):
        reached = propagate(reached).sign_()
        within = reached @ one_hot
        alpha, before = alpha.add_(within - before, alpha=math.exp(-(hops**2) / 2)), within
    return alpha


class SubjectiveLoss:
    """The Bayes risk on the training nodes, and on all nodes the KL to a prior and to a teacher."""

    def __init__(self, nodes: Tensor, labels: Tensor, prior: Tensor, teacher: Tensor):
        """`prior` holds α and `teacher` log-probabilities, both [N, K]."""
        self.nodes, self.prior, self.teacher = nodes, prior.t().contiguous(), teacher.t().contiguous()
        self.one_hot = torch.nn.functional.one_hot(labels, prior.shape[1]).t().float().contiguous()
        self.prior_log_beta = (prior.lgamma().sum(1) - prior.sum(1).lgamma()).mean()
        self.prior_strength = prior.sum(1)

    def __call__(self, log_evidence: Tensor, prior_weight: float, teacher_weight: float | Tensor) -> Tensor:
        alpha = log_evidence.t().contiguous().exp() + 1
        strength = alpha.sum(0)
        probs = alpha / strength

        known = probs.index_select(1, self.nodes)
        variance = known * (1 - known) / (strength.index_select(0, self.nodes) + 1)
        risk = ((known - self.one_hot).square() + variance).sum(0).mean()

        per_class = ((alpha - self.prior) * alpha.digamma() - alpha.lgamma()).sum(0)
        per_node = strength.lgamma() - (strength - self.prior_strength) * strength.digamma()
        prior_kl = (per_class + per_node).mean() + self.prior_log_beta
        teacher_kl = (probs * (probs.log() - self.teacher)).mean()
        return risk + prior_weight * prior_kl + teacher_weight * teacher_kl
