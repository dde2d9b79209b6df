"""Work on the edges alone: building a graph, drawing over its edges, and searching it."""

from functools import partial

import scipy.sparse
import torch
import torch_geometric  # type: ignore[import-untyped]
from torch import Tensor

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.ops.masks import draw_sum
from graphuq_kernels.reference.draws import levels
from graphuq_kernels.spec import LEVEL_BITS

from ..peers import formulas, tuned
from ..peers.engines import Engine
from .aggregation import OnEdges
from .base import Run, Workload, assert_same, drawing, size


class Grouping(Workload):
    """From shuffled edges, a tenth of them one-way, to the offsets and columns by target and by source."""

    def __init__(self, data: gq.Dataset):
        super().__init__(data)
        order = torch.randperm(data.graph.num_edges, device=self.device)
        self.edge_index = data.graph.edge_index[:, order[len(order) // 10 :]]
        self.moved_bytes = size(self.edge_index) + 2 * (4 * self.edge_index.shape[1] + 8 * self.nodes)

    def graphuq(self) -> Run:
        def run() -> list[tuple[Tensor, ...]]:
            adjacency = gq.Graph(self.edge_index, self.nodes).adjacency
            return [adjacency.csr(transposed)[:2] for transposed in (False, True)]

        return run

    def tuned(self, engine: Engine) -> Run:
        def grouped(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
            rows, order = rows.sort(stable=True)
            csr = tuned.Csr(rows, columns.index_select(0, order), self.nodes, engine)
            return csr.offsets, csr.columns

        def run() -> list[tuple[Tensor, Tensor]]:
            source, target = self.edge_index.int()
            return [grouped(target, source), grouped(source, target)]

        return run

    def torch_sparse(self) -> Run:
        from torch_sparse import SparseTensor  # type: ignore

        def run() -> list[tuple[Tensor, ...]]:
            matrix = SparseTensor.from_edge_index(self.edge_index, sparse_sizes=(self.nodes, self.nodes))
            return [matrix.csc()[:2], matrix.csr()[:2]]

        return run

    def pyg(self) -> Run:
        def run() -> list[tuple[Tensor, Tensor]]:
            edges = torch_geometric.EdgeIndex(self.edge_index, sparse_size=(self.nodes, self.nodes))
            edges, _ = edges.sort_by("col")
            return [edges.get_csc()[0], edges.get_csr()[0]]

        return run

    def scipy(self) -> Run:
        """On the CPU, whatever the device."""
        source, target = self.edge_index.cpu().numpy()
        ones = torch.ones(len(source), dtype=torch.bool).numpy()

        def run() -> list[tuple[Tensor, Tensor]]:
            by_target = scipy.sparse.coo_array((ones, (target, source)), (self.nodes, self.nodes)).tocsr()
            forms = by_target, by_target.tocsc()
            return [(torch.from_numpy(form.indptr), torch.from_numpy(form.indices)) for form in forms]

        return run

    def check(self, peer: str, run: Run) -> None:
        for theirs, ours in zip(run(), self.graphuq()(), strict=True):
            assert torch.equal(self._entries(*theirs), self._entries(*ours))

    def _entries(self, offsets: Tensor, columns: Tensor) -> Tensor:
        rows = torch.repeat_interleave(offsets.to(self.device).long().diff())
        return (rows * self.nodes + columns.to(self.device)).sort().values


class EdgeMask(Workload):
    """A mask written out, as for inspection."""

    drops = True

    def __init__(self, data: gq.Dataset, *, drop: float, blocks: int):
        super().__init__(data)
        self.drop, self.shape = drop, (data.graph.num_edges, blocks)
        self.moved_bytes = (8 + blocks) * data.graph.num_edges

    def graphuq(self) -> Run:
        return partial(gq.ops.edge_mask, self.data.graph, drop=self.drop, blocks=self.shape[1], seed=0)

    def tuned(self, engine: Engine) -> Run:
        return engine.finish(lambda: torch.rand(self.shape, device=self.device) >= self.drop)

    def check(self, peer: str, run: Run) -> None:
        """Each keeps its share, to five standard deviations."""
        for mask in (run(), self.graphuq()()):
            assert mask.shape == self.shape
            assert abs(mask.double().mean() - (1 - self.drop)) < 2.5 / mask.numel() ** 0.5


class DrawSum(Workload):
    """ARM's Σ (u − ½) over a mask's draws."""

    drops = True

    def __init__(self, data: gq.Dataset, *, blocks: int):
        super().__init__(data)
        self.mask = as_key(0, self.device).mask(0.5, blocks=blocks)
        self.shape = data.graph.num_edges, blocks
        self.moved_bytes = 8 * data.graph.num_edges

    def graphuq(self) -> Run:
        return partial(draw_sum, self.data.graph.adjacency.pattern, self.mask)

    def tuned(self, engine: Engine) -> Run:
        return lambda: torch.rand(self.shape, device=self.device).sub_(0.5).sum()

    def check(self, peer: str, run: Run) -> None:
        source, target = self.data.graph.edge_index
        with drawing([(levels(source, target, self.mask) + 0.5) / 2**LEVEL_BITS]):
            assert_same([run()], [self.graphuq()()], tolerance=1e-3)


class Prior(OnEdges):
    """The GKDE prior from the training nodes."""

    def __init__(self, data: gq.Dataset):
        super().__init__(data, backward=False)
        self.labelled = data.train_mask.nonzero()[:, 0]
        self.labels, self.classes = data.y[self.labelled], int(data.y.max()) + 1

    def ours(self, seed: int | None) -> Tensor:
        return gq.gkde_prior(self.data.graph, self.labelled, self.labels, self.classes)

    def tuned(self, engine: Engine) -> Run:
        propagate = self.matrix(engine).dropped
        return self.passes(
            formulas.gkde_prior, propagate, self.labelled, self.labels, (self.nodes, self.classes)
        )
