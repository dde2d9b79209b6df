"""`tile_edges`, and the other kernels' own checks over a CSR in tiles or in another order of rows."""

from dataclasses import dataclass

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference
from graphuq_kernels.reference.draws import edge_ends
from graphuq_kernels.spec import PIECE_EDGES, Csr

from . import inputs, test_aggregate, test_attend, test_attend_dynamic, test_reduce
from .backends import Backend
from .inputs import cases, fuzz, make_csr, make_mask, random

# With three tiles: rows that miss some, runs that are hubs themselves, and more rows than a batch holds.
DEGREES = (*inputs.SMALL * 12, 4 * PIECE_EDGES, 1, PIECE_EDGES + 300, 0)


def check_tiling(backend, degrees, columns, tiles, ascending=False):
    csr = make_csr(degrees, columns)
    csr = csr._replace(columns=csr.columns.sort().values) if ascending else csr
    row, column = edge_ends(csr)
    for dtype, step in ((torch.int32, 1), (torch.int64, 2**32 + 1)):
        values = torch.arange(len(row), dtype=dtype) * step
        offsets, tiled = backend.tile_edges(csr, values, columns, tiles)
        assert offsets.shape == (tiles, len(degrees) + 1) and tiled.dtype == dtype
        order, tile = tiled // step, torch.repeat_interleave(offsets[:, -1] - offsets[:, 0])
        assert torch.equal(edge_ends(Csr(offsets, csr.columns, None))[0], row[order])
        assert ((tile - column[order] * tiles / columns + 0.5).abs() <= 0.501).all()
        places = list(zip(tile.tolist(), order.tolist(), strict=True))
        assert places == sorted(places) and sorted(order.tolist()) == list(range(len(row)))
        assert torch.equal(tiled, reference.tile_edges(csr, values, columns, tiles)[1])


def test_tiling_random_graphs(any_backend):
    fuzz(
        any_backend,
        check_tiling,
        st.fixed_dictionaries(inputs.GRAPHS | {"tiles": st.integers(1, 9), "ascending": st.booleans()}),
    )


@cases({"degrees": inputs.THREADED, "columns": 2**31 - 1}, {"degrees": (), "columns": 3})
def test_tiling_at_each_thread_count(threaded, case):
    check_tiling(threaded, **case, tiles=7)


@dataclass(frozen=True)
class Regrouping(Backend):
    """Hands each kernel its CSRs in tiles, or else with a random order of rows."""

    tiles: int = 1

    def _regrouped(self, csr):
        edges = torch.arange(len(csr.columns))
        if self.tiles == 1:
            return csr._replace(visits=torch.randperm(csr.rows, dtype=torch.int32)), edges
        offsets, order = reference.tile_edges(csr, edges, int(csr.columns.max()) + 1, self.tiles)
        return Csr(offsets, csr.columns[order], None if csr.weights is None else csr.weights[order]), order

    def _call(self, kernel, *arguments):
        regrouped = [self._regrouped(one)[0] if isinstance(one, Csr) else one for one in arguments]
        result = super()._call(kernel, *regrouped)
        is_per_edge = kernel.__name__ == "weight_gradient"
        return result[self._regrouped(arguments[0])[1].argsort()] if is_per_edge else result


@pytest.fixture(params=[1, 3], ids=["visits", "tiles"])
def regrouping(request, compiled):
    if compiled.name == "triton":
        pytest.skip("a GPU gets neither")
    return Regrouping(compiled.name, (1, 3), request.param)


@cases(
    {"drop": None, "width": 70, "weighted": False},
    {"width": 7, "samples": 2, "keep_loops": True, "rescale": True, "dtype": torch.bfloat16},
    {"width": 64, "blocks": 8, "transposed": True},
    {"width": 16, "samples": 17, "layout": "shared"},
    {"width": 9, "blocks": 2, "temperature": 0.67, "dtype": torch.float64},
)
def test_sums_and_their_gradients(regrouping, case):
    test_aggregate.check(regrouping, DEGREES, 200, **case)


@cases({"drop": None}, {"drop": 0.9, "blocks": 3, "samples": 2})
def test_means_and_maxima(regrouping, case):
    test_reduce.check(regrouping, DEGREES, 200, **case)


@pytest.mark.parametrize("check", [test_attend.check, test_attend_dynamic.check], ids=["gat", "gatv2"])
@cases({"heads": 1, "width": 7}, {"heads": 17, "width": 2, "flip": True}, {"heads": 3, "drop": None})
def test_attention(regrouping, check, case):
    check(regrouping, DEGREES, 200, **case)


def test_the_reference_takes_tiles():
    csr, x, mask = make_csr(DEGREES, 200, torch.float64), random(200, 1, 3).double(), make_mask()
    tiled = Regrouping("reference", tiles=3).aggregate(csr, x, mask)
    torch.testing.assert_close(tiled, reference.aggregate(csr, x, mask))
