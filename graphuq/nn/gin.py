"""The layer of the Graph Isomorphism Network, from "How Powerful are Graph Neural Networks?"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_finite_number, check_probability
from ..core.dispatch import is_traced
from ..core.keys import Seed
from ..core.torch_private import is_intercepted
from ..ops.features import linear
from .layer import GraphLayer, alike, both_sides, check_pyg_keywords, dense, first_rows, plus
from .linears import is_from_pyg, is_plain, transformed, with_bias
from .neighbours import check_aggr, reduced, transforms_first


class GINConv(GraphLayer):
    """nn((1 + ε) · x + the neighbours' sum), equal to PyG's layer and with the same `state_dict`.

    Where `nn` is a `Linear`, or a `Sequential` or PyG's `MLP` that starts with one, and no hook watches,
    that map is applied before the sum if that costs less. A sparse x then stays sparse.

    Args:
        nn: a module or a function from [N, F] to [N, any width]. As in PyG, its weights are reset.
        eps: ε, or where it starts.
        train_eps: whether to learn ε.
        aggr: "add" (or "sum"), "mean" or "max".
        drop: in training, the probability of dropping each edge. The sum is rescaled, and the mean and
            the maximum are over the edges that are kept.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.GINConv(torch.nn.Identity())(torch.ones(3, 1), gq.Graph([[0, 1], [2, 2]]))
    tensor([[1.], [1.], [3.]])
    """

    eps: Tensor

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        *,
        aggr: str = "add",
        drop: float = 0.0,
        **keywords: Any,
    ):
        super().__init__()
        check_aggr(aggr)
        check_pyg_keywords(keywords)
        check_finite_number("eps", eps)
        check_probability("drop", drop)
        if not callable(nn):
            raise TypeError(f"nn must be a module or a function, such as torch.nn.Linear(...), not {nn!r}")
        self.nn, self.initial_eps, self.aggr, self.drop = nn, eps, aggr, drop
        if train_eps:
            self.eps = torch.nn.Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset(self.nn)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def forward(
        self, x: Any, edge_index: Any, size: tuple[int, int] | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns what `nn` does, with a row for each target.

        Args:
            x: [N, F], dense or sparse. For a bipartite graph it is the pair (sources, targets), of one
                width, where targets without features are None.
            edge_index: a `Graph`, for speed, or integers [2, E]. Weights play no part.
            size: the numbers of sources and of targets, where x does not tell.
            seed: of the edge dropout; None draws one from torch's generator.

        >>> conv = gq.nn.GINConv(torch.nn.Linear(4, 8), drop=0.2)
        >>> conv((torch.ones(3, 4), None), torch.tensor([[0, 1, 2], [0, 0, 1]]), size=(3, 2)).shape
        torch.Size([2, 8])
        """
        return gin(self, x, edge_index, size, seed)


def gin(conv: Any, x: Any, edges: Any, size: Any, seed: Seed) -> Tensor:
    sources, targets, adjacency = both_sides(x, edges, size, seed)
    if targets is not None and targets.shape[-1] != sources.shape[-1]:
        raise ValueError(
            f"GINConv adds targets to sources, so they need one width, not {targets.shape[-1]} and "
            f"{sources.shape[-1]}: map them to one first, or use SAGEConv"
        )
    lin, count = _first_step(conv.nn), adjacency.pattern.num_targets
    is_first = transforms_first(conv, lin, adjacency, sources)

    def term(x: Any) -> Tensor:
        return linear(x, lin.weight) if is_first else dense(x, conv)

    messages = term(sources)
    out = reduced(conv, adjacency, messages, seed)
    if targets is not None:
        own = messages if targets is sources else term(first_rows(targets, count))
        out = _with_own(conv, out, own if own.shape[0] == count else own[:count])
    if not is_plain(lin):
        return conv.nn(out)
    return _further_steps(conv.nn, with_bias(lin, out) if is_first else transformed(lin, out))


def _with_own(conv: Any, out: Tensor, own: Tensor) -> Tensor:
    """out + (1 + ε) · own. The usual ε, a constant 0, is worth a look where that costs no wait."""
    eps = conv.eps
    if conv.aggr != "max" and eps.is_cpu and not (eps.requires_grad or is_traced()) and eps.item() == 0:
        return plus(out, own)
    return torch.addcmul(*alike(out, own), 1 + eps)


def _first_step(nn: Any) -> Any:
    """What `nn` starts with, where it can be taken apart unseen. Else it is its own first step."""
    if type(nn) is torch.nn.Sequential and len(nn) > 0 and not is_intercepted(nn):
        return nn[0]
    return nn.lins[0] if is_from_pyg(nn, "MLP") and not is_intercepted(nn) else nn


def _further_steps(nn: Any, x: Tensor) -> Tensor:
    if type(nn) is torch.nn.Sequential:
        for step in list(nn)[1:]:
            x = step(x)
        return x
    return type(nn).forward(_Begun(nn), x) if is_from_pyg(nn, "MLP") else x


class _Begun:
    """PyG's `MLP` as its own `forward` sees it, once the first map has been applied."""

    def __init__(self, mlp: Any):
        self.mlp = mlp
        self.lins = [lambda x: x, *list(mlp.lins)[1:]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.mlp, name)


def _reset(nn: Any) -> None:
    if hasattr(nn, "reset_parameters"):
        nn.reset_parameters()
    elif isinstance(nn, torch.nn.Module):
        for child in nn.children():
            _reset(child)
