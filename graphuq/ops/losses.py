"""Per-node losses of the Dirichlet α = 1 + exp(log_evidence), with their gradients from one kernel.

All take [N, K] and return [N] in float32, or in float64 for float64 log-evidence.
"""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights, compute_dtype, split

from ..core.checks import check_floats, check_values
from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order

_PRIOR_RANGE = (1e-30, 1e30)  # β log β and 1 / β must fit float32


def bayes_risk(log_evidence: Tensor, labels: Tensor) -> Tensor:
    """E‖one_hot(label) − p‖² under p ~ Dir(α), for each node: [N].

    Args:
        log_evidence: [N, K], which gives α = 1 + exp(log_evidence).
        labels: integers [N]. A negative one marks an unlabelled node, whose risk is 0.

    >>> gq.ops.bayes_risk(torch.zeros(2, 2), torch.tensor([1, -1]))
    tensor([0.6000, 0.0000])
    """
    _check_evidence(log_evidence)
    nodes, classes = log_evidence.shape
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.is_complex():
        raise TypeError("labels must be a tensor of integers")
    if labels.shape != (nodes,) or labels.device != log_evidence.device:
        raise ValueError(
            f"labels must be [{nodes}] on {log_evidence.device}, not {list(labels.shape)} on {labels.device}"
        )
    labels = labels.long()
    check_values(
        labels < classes, "labels must name a class", lambda n: f"node {n} has {labels[n]} of {classes}"
    )
    return dirichlet_loss(log_evidence, LossWeights(1.0, 0.0, 0.0), labels=labels)


def dirichlet_kl(log_evidence: Tensor, prior_alpha: Tensor) -> Tensor:
    """KL[Dir(α) ‖ Dir(prior_alpha)] for each node, [N], differentiable in both.

    Args:
        log_evidence: [N, K], which gives α = 1 + exp(log_evidence).
        prior_alpha: [N, K], from 1e-30 to 1e30.

    >>> gq.ops.dirichlet_kl(torch.zeros(1, 2), torch.ones(1, 2))
    tensor([0.1251])
    """
    _check_evidence(log_evidence)
    _check_like("prior_alpha", prior_alpha, log_evidence)
    prior = prior_alpha.to(compute_dtype(log_evidence.dtype))
    check_values(
        (prior >= _PRIOR_RANGE[0]) & (prior <= _PRIOR_RANGE[1]),
        "prior_alpha must be positive, from 1e-30 to 1e30",
        lambda node, k: f"prior_alpha[{node}, {k}] is {prior_alpha[node, k].item():g}",
    )
    return dirichlet_loss(log_evidence, LossWeights(0.0, 1.0, 0.0), prior=prior)


def teacher_kl(log_evidence: Tensor, teacher_logits: Tensor) -> Tensor:
    """KL[α / Σα ‖ softmax(teacher_logits)] for each node, [N], differentiable in both.

    Args:
        log_evidence: [N, K], which gives α = 1 + exp(log_evidence).
        teacher_logits: [N, K], finite.

    >>> gq.ops.teacher_kl(torch.zeros(1, 2), torch.tensor([[0.8, 0.2]]).log())
    tensor([0.2231])
    """
    _check_evidence(log_evidence)
    _check_like("teacher_logits", teacher_logits, log_evidence)
    check_values(
        teacher_logits.isfinite(),
        "teacher_logits must be finite",
        lambda node, k: f"teacher_logits[{node}, {k}] is {teacher_logits[node, k].item()}",
    )
    teacher = teacher_logits.log_softmax(1, dtype=compute_dtype(log_evidence.dtype))
    return dirichlet_loss(log_evidence, LossWeights(0.0, 0.0, 1.0), teacher=teacher)


def _check_evidence(log_evidence: Tensor) -> None:
    check_floats("log_evidence", log_evidence, "nodes", "classes")
    if log_evidence.shape[1] < 2:
        raise ValueError(f"a Dirichlet needs at least 2 classes, not {log_evidence.shape[1]}")
    check_values(
        log_evidence < torch.inf,
        "log_evidence must not hold NaN or +inf",
        lambda node, k: f"log_evidence[{node}, {k}] is {log_evidence[node, k].item()}",
    )


def _check_like(name: str, value: Tensor, log_evidence: Tensor) -> None:
    check_floats(name, value, "nodes", "classes")
    if value.shape != log_evidence.shape or value.device != log_evidence.device:
        raise ValueError(
            f"{name} must be {list(log_evidence.shape)} on {log_evidence.device}, like log_evidence, "
            f"not {list(value.shape)} on {value.device}"
        )


def dirichlet_loss(
    log_evidence: Tensor,
    weights: LossWeights,
    labels: Tensor | None = None,
    prior: Tensor | None = None,
    teacher: Tensor | None = None,
) -> Tensor:
    """The three losses' weighted sum, unchecked. `teacher` holds log-probabilities."""
    dtype = compute_dtype(log_evidence.dtype)
    log_evidence = log_evidence.to(dtype)
    targets = [None if target is None else target.to(dtype) for target in (prior, teacher)]
    target_gradients = any(target is not None and may_go_back(target) for target in targets)
    factors = weights.risk, weights.prior, *split(weights.teacher)
    return _dirichlet_loss(log_evidence, labels, *targets, *factors, target_gradients)[0]


def dirichlet_loss_and_gradient(
    log_evidence: Tensor, weights: LossWeights, labels: Tensor, prior: Tensor | None, teacher: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The same without autograd, for contiguous tensors of one dtype. The gradient is the sum's."""
    losses, gradients = kernels_for(log_evidence).dirichlet_loss(
        log_evidence, labels, prior, teacher, weights, False
    )
    return losses, gradients[0]


@operator(
    "dirichlet_loss(Tensor log_evidence, Tensor? labels, Tensor? prior, Tensor? teacher, float risk_weight,"
    " float prior_weight, Tensor? teacher_weight_on_device, float teacher_weight, bool target_gradients)"
    " -> (Tensor, Tensor)",
    fake=lambda z, *rest: (z.new_empty(z.shape[0]), z.new_empty((3 if rest[-1] else 1, *z.shape))),
)
def _dirichlet_loss_operator(*arguments: Any) -> tuple[Tensor, Tensor]:
    tensors = [None if tensor is None else tensor.contiguous() for tensor in arguments[:4]]
    risk, prior, teacher_on_device, teacher, target_gradients = arguments[4:]
    weights = LossWeights(risk, prior, teacher if teacher_on_device is None else teacher_on_device)
    return kernels_for(arguments[0]).dirichlet_loss(*tensors, weights, target_gradients)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.to_targets = [target is not None and target.requires_grad for target in inputs[2:4]]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    refuse_second_order("the Dirichlet losses")
    gradients = ctx.saved_tensors[0] * grad.unsqueeze(1)
    to_targets = [gradients[1 + i] if needed else None for i, needed in enumerate(ctx.to_targets)]
    return gradients[0], None, *to_targets, *[None] * 5


_dirichlet_loss = differentiable(_dirichlet_loss_operator, _setup, _backward)
