"""Training the learnt drop rates of any model that holds our layers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .gdc import ArmPass
from .modes import scratch_buffers
from .rates import BernoulliRate, KumaraswamyRate


def kl_divergence(model: torch.nn.Module) -> Tensor:
    """The KL term of every learnt drop rate in the model, summed: add it, weighted, to the loss.

    Args:
        model: any module. One without a learnt rate gives 0.

    >>> conv = gq.nn.GDCConv(4, 2, drop=0.5, learn="bernoulli", prior=0.8)
    >>> round(gq.nn.kl_divergence(conv).item(), 3)
    0.223
    """
    terms = [layer.rate.kl() for layer in learning_layers(model)]
    return torch.stack(terms).sum().to(torch.get_default_dtype()) if terms else torch.zeros(())


def learning_layers(model: torch.nn.Module) -> list[Any]:
    """The modules that have a learnt `rate`, and draw their masks as their `arm_pass` says."""
    return [
        layer
        for layer in model.modules()
        if isinstance(getattr(layer, "rate", None), (BernoulliRate, KumaraswamyRate))
        and hasattr(layer, "arm_pass")
    ]


def arm_loss(model: torch.nn.Module, compute_loss: Callable[[], Tensor]) -> Tensor:
    """The loss under hard masks, such that `backward` also gives the drop rates their ARM gradient.

    Buffers such as batch norm's see one pass only. Activation checkpointing is refused: its second run
    would come after the pass has ended.

    Args:
        model: a module in training mode that holds a layer whose rate is learnt.
        compute_loss: runs the model and returns a scalar. It is called twice, on antithetic masks and
            with every other random draw the same.

    >>> conv = gq.nn.GDCConv(4, 2, learn="bernoulli")
    >>> x, graph = torch.ones(3, 4), gq.Graph([[0, 1, 2], [1, 2, 0]])
    >>> gq.nn.arm_loss(conv, lambda: conv(x, graph).square().mean()).backward()
    >>> conv.rate.keep_logit.grad.shape
    torch.Size([])
    """
    return arm_estimate(model, compute_loss, _fork_rng(model))


def arm_estimate(
    model: torch.nn.Module,
    compute_loss: Callable[[], Tensor],
    rewinding: contextlib.AbstractContextManager[Any],
) -> Tensor:
    """`rewinding` makes the second pass draw as the first did. Where every draw is keyed, it has no work."""
    layers = learning_layers(model)
    if not layers:
        raise ValueError("arm_loss needs a model with a GDCConv or Propagate whose rate is learnt")
    with torch.no_grad(), rewinding, scratch_buffers(model), _arm_pass(layers, antithetic=True):
        opposite = compute_loss()
    with _arm_pass(layers, antithetic=False) as plain:
        loss = compute_loss()
    if not isinstance(loss, Tensor):
        raise TypeError(f"compute_loss must return a tensor, not {type(loss).__name__}")
    if loss.dim() != 0:
        raise ValueError(f"compute_loss must return a scalar, not a tensor of shape {list(loss.shape)}")
    if not plain.terms:
        raise ValueError("arm_loss saw no mask drawn: compute_loss must run the model in training mode")
    # Zero in value, with the gradient (f − f_opposite) · Σ (u − ½) to each keep logit.
    handle = sum((keep_logit - keep_logit.detach()) * draws for keep_logit, draws in plain.terms)
    return loss + ((loss.detach() - opposite) * handle).to(loss.dtype)


@contextlib.contextmanager
def _arm_pass(layers: list[Any], antithetic: bool) -> Iterator[ArmPass]:
    current = ArmPass(antithetic, torch.is_grad_enabled())
    try:
        for layer in layers:
            layer.arm_pass = current
        yield current
    finally:
        for layer in layers:
            layer.arm_pass = None


def _fork_rng(model: torch.nn.Module) -> contextlib.AbstractContextManager[Any]:
    return torch.random.fork_rng({weight.device.index for weight in model.parameters() if weight.is_cuda})
