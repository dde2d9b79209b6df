"""A `Graph` as named tensors, with the groupings that kernels walk, and the same graph from those tensors.

`incoming` and `outgoing` are the CSR by target and by source. Whatever another part implies is left out:
`outgoing` where it equals `incoming`, and the edge list where it is `outgoing` read row by row.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..core.checks import FLOAT_DTYPES, check_count
from ..graph import MAX_NODES, Graph, _wrap
from ..graph.adjacency import Adjacency
from ..graph.csr import rows_of
from ..graph.pattern import Pattern

_SIDES = {False: "incoming", True: "outgoing"}  # by `transposed`
_DTYPES = {str(dtype): dtype for dtype in FLOAT_DTYPES}


class SortedBySource(Pattern):
    """Its edge list is its transposed CSR."""

    def __init__(self, offsets: Tensor, columns: Tensor, num_loops: int):
        super().__init__(columns, columns, len(offsets) - 1, len(offsets) - 1, num_loops)
        self._offsets = offsets

    @property
    def source(self) -> Tensor:
        return rows_of(self._offsets, self.num_edges)  # not kept, as nothing else of a mapped graph is


def graph_parts(graph: Graph) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Plain facts, and tensors."""
    adjacency, pattern = graph.adjacency, graph.adjacency.pattern
    facts: dict[str, Any] = {"nodes": graph.num_nodes, "edges": graph.num_edges, "loops": pattern.num_loops}
    tensors = {}
    for transposed in (False,) if pattern.is_own_transpose() else (False, True):
        side = _SIDES[transposed]
        tensors[f"{side}_offsets"], tensors[f"{side}_columns"] = pattern.grouped(transposed)
    if not isinstance(pattern, SortedBySource):
        source, target = pattern.source, pattern.target
        if (source[1:] < source[:-1]).any() or not torch.equal(target, pattern.grouped(True)[1]):
            tensors |= {"source": source, "target": target}
    if (weight := adjacency.weight(adjacency.dtype)) is not None:
        facts["weight_dtype"] = str(weight.dtype)
        tensors["weight"] = weight.to(torch.promote_types(weight.dtype, torch.float32))  # .npy lacks bfloat16
        tensors |= {f"{side}_order": pattern.order(transposed) for transposed, side in _SIDES.items()}
    return facts, tensors


def graph_from_parts(facts: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Graph:
    """It uses the very tensors. Kernels trust their indices, so each is checked here."""
    nodes, edges, loops = facts["nodes"], facts["edges"], facts["loops"]
    check_count("the number of nodes", nodes, least=0, most=MAX_NODES)
    check_count("the number of edges", edges, least=0)
    check_count("the number of loops", loops, least=0, most=edges)

    def indices(name: str, dtype: torch.dtype, length: int, limit: int) -> Tensor:
        values = tensors[name]
        if values.dtype != dtype or values.shape != (length,):
            raise ValueError(f"{name} must be {dtype} [{length}], not {values.dtype} {list(values.shape)}")
        if length and not all(0 <= int(extreme) < limit for extreme in torch.aminmax(values)):
            raise ValueError(f"{name} has a value outside 0 to {limit - 1}")
        return values

    def grouping(side: str) -> tuple[Tensor, Tensor]:
        offsets = indices(f"{side}_offsets", torch.int64, nodes + 1, edges + 1)
        if offsets[0] != 0 or offsets[-1] != edges or (offsets.diff() < 0).any():
            raise ValueError(f"{side}_offsets does not rise from 0 to {edges}")
        return offsets, indices(f"{side}_columns", torch.int32, edges, nodes)

    incoming = grouping("incoming")
    outgoing = grouping("outgoing") if "outgoing_offsets" in tensors else incoming
    forms: dict[Any, Any] = {("grouped", False): incoming, ("grouped", True): outgoing}
    if "source" in tensors:
        source, target = (indices(end, torch.int32, edges, nodes) for end in ("source", "target"))
        pattern = Pattern(source, target, nodes, nodes, loops)
    else:
        pattern = SortedBySource(*outgoing, loops)

    weight = None
    if "weight_dtype" in facts:
        weight = tensors["weight"].to(_DTYPES[facts["weight_dtype"]])
        if weight.shape != (edges,) or (edges and not torch.stack(torch.aminmax(weight)).isfinite().all()):
            raise ValueError(f"weight must hold {edges} finite numbers")
        order_dtype = torch.int32 if edges < 2**31 else torch.int64
        for transposed, side in _SIDES.items():
            forms["order", transposed] = indices(f"{side}_order", order_dtype, edges, edges)
    pattern._forms |= forms
    return _wrap(Adjacency(pattern, weight))
