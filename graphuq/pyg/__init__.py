"""`accelerate`: our kernels under a PyG model. PyG is imported only when it is called."""

import warnings
from typing import TypeVar

import torch

from ..core.checks import check_probability
from ..core.copying import is_sealed, with_shared_tensors

Module = TypeVar("Module", bound=torch.nn.Module)


def accelerate(module: Module, drop: float = 0.0) -> Module:
    """A copy of a PyG model whose layers run on graphuq's kernels, with the very same parameters.

    It swaps `GCNConv`, `SAGEConv`, `GINConv`, `GATConv`, `GATv2Conv`, `GCN2Conv` and `APPNP` for subclasses
    of themselves, and warns of each layer that it leaves, with the reason. The copy has the model's
    `state_dict`, outputs and gradients, and takes a `Graph` as well as an `edge_index` or an `adj_t`. A call
    that the kernels cannot serve, such as one by PyG's `Explainer`, runs PyG's own code.

    Args:
        module: a model or a single layer. It is not changed, but training either one trains both.
        drop: the probability of dropping each edge in each swapped layer, in training and under
            `nn.monte_carlo`. It means what it does in the layer of that name in `graphuq.nn`.

    >>> from torch_geometric.nn import GraphSAGE
    >>> model, x, edges = GraphSAGE(4, 8, 2), torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
    >>> fast = gq.accelerate(model)
    >>> torch.allclose(fast(x, edges), model(x, edges), atol=1e-6)
    True
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not a {type(module).__name__}")
    if is_sealed(module):
        raise TypeError("accelerate cannot look inside a compiled or scripted model: call it on the original")
    check_probability("drop", drop)
    from .swapping import swap_layers

    fast = with_shared_tensors(module)
    swapped, left = swap_layers(fast, float(drop))
    if left:
        lines = "".join(f"\n  {', '.join(names)}: {reason}" for reason, names in left.items())
        undropped = ", so they drop no edges" if drop > 0 else ""
        warnings.warn(f"accelerate left these layers as they are{undropped}:{lines}", stacklevel=2)
    elif not swapped:
        warnings.warn(f"accelerate found no layer of PyG's in this {type(module).__name__}", stacklevel=2)
    return fast
