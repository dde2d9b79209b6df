"""The registered operators as torch sees them, and the public functions on the Triton back end."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import graphuq as gq
from graphuq import nn, ops
from graphuq.core import dispatch
from graphuq.core.keys import as_key
from graphuq.graph.tiling import tile_edges
from graphuq.ops.dynamic_attention import masked_dynamic_attention
from graphuq.ops.features import dropout, linear
from graphuq.ops.masks import draw_sum
from graphuq.pyg import memory
from graphuq_kernels.spec import RELU

from .generated import communities
from .plain import messy_edges, randn

# The operators that have a backward pass of their own.
DIFFERENTIABLE = (
    "aggregate",
    "aggregate_max",
    "aggregate_mean",
    "attend",
    "attend_dynamic",
    "dirichlet_loss",
    "dropout",
    "dropout_linear",
    "kumaraswamy",
)
OPERATORS = sorted(
    name.removeprefix("graphuq::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("graphuq::")
)


def use_everything(device):
    """Results and gradients of a computation that calls every operator."""
    torch.manual_seed(0)
    edges, x = messy_edges(device, nodes=6), randn(6, 4, device=device, dtype=torch.float32)
    weights = (torch.rand(edges.shape[1], device=device) + 0.5).requires_grad_()
    graph = gq.Graph(edges, 6, weights)
    conv = nn.GDCConv(4, 4, learn="beta-bernoulli", in_blocks=2).to(device)

    dropped = linear(dropout(x, 0.2, as_key(1, device)), conv.lin.weight)
    hidden = conv(ops.aggregate(graph.normalized(), dropped, drop=0.3, blocks=2, seed=2), edges, seed=3)
    z = ops.attend(graph, hidden.view(6, 2, 2), x[:, :2], x[:, 2:], drop=0.3, seed=4).flatten(1)
    z = z + ops.aggregate(graph, x, reduce="mean", drop=0.3, blocks=3, seed=8)
    z = z + ops.aggregate(edges, x, reduce="max", drop=0.3, seed=9)
    heads, masks = x.view(6, 2, 2), [as_key(seed, device).mask(0.3, blocks=2) for seed in (10, 11)]
    z = z + masked_dynamic_attention(graph.adjacency.pattern, heads, -heads, heads[0], 0.2, *masks).flatten(1)
    labels = torch.arange(6, device=device) % 4
    losses = ops.bayes_risk(z, labels) + ops.dirichlet_kl(z, x.exp()) + ops.teacher_kl(z, x)
    gradients = torch.autograd.grad(losses.sum(), [x, weights, *conv.parameters()])
    with torch.no_grad():
        samples = linear(dropout(z, 0.5, as_key(6, device)._replace(samples=3), RELU), conv.lin.weight)
    return (
        losses,
        gradients,
        vars(ops.dirichlet_uncertainty(samples.transpose(0, 1))),
        ops.edge_mask(graph, drop=0.5, seed=5),
        draw_sum(graph.adjacency.pattern, as_key(7, device).mask(0.5)),
    )


class FirstCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "graphuq":
            copies = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), arguments)
            self.arguments.setdefault(operator._opname, copies)
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, device):
    with FirstCalls() as calls:
        use_everything(device)
        memory._checksum_operator(torch.arange(6, device=device))  # only accelerated layers call it
        offsets, columns = gq.Graph(messy_edges(device)).adjacency.pattern.grouped(False)
        tile_edges(offsets, columns, columns, 2)  # only a large graph does
    arguments = calls.arguments[name]
    arguments[0].requires_grad_(name in DIFFERENTIABLE)
    report = torch.library.opcheck(getattr(torch.ops.graphuq, name).default, arguments)
    assert set(report.values()) == {"SUCCESS"}


def test_tensors_without_plain_storage_still_reach_the_kernels():
    graph, x = gq.Graph(messy_edges(nodes=6), 6), randn(6, 4)
    assert not torch.autograd.grad(ops.aggregate(graph, x).sgn().sum(), x)[0].any()  # lazy zeros
    assert_close(ops.aggregate(graph, torch._neg_view(x)), ops.aggregate(graph, -x))
    out, grads = ops.aggregate(graph, x), torch.randn(3, 6, 4, dtype=x.dtype)
    batched = torch.autograd.grad(out, x, grads, retain_graph=True, is_grads_batched=True)[0]
    assert_close(batched[2], torch.autograd.grad(out, x, grads[2])[0])


@pytest.mark.parametrize("inference", [False, True])
def test_an_ordinary_tensor_skips_the_dispatcher(inference, device):
    with torch.inference_mode(inference):
        assert dispatch._needs_no_dispatch((torch.ones(1, device=device),))


def test_a_device_without_kernels_is_named():
    with pytest.raises(ValueError, match="kernels for cpu and cuda, not for meta"):
        dispatch.kernels_for(torch.ones(1, device="meta"))


def fit_and_predict(device):
    data = communities(nodes=12).to(device)
    model = gq.fit(data, "s-bgcn-t-k", seed=0, hidden=4, epochs=2, teacher_epochs=1, select="last")
    fields = vars(model.predict(data, samples=2, seed=0))
    return model.state_dict(), {name: value for name, value in fields.items() if name != "_given"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the `device` fixture reaches Triton")
@pytest.mark.parametrize("work", [use_everything, fit_and_predict])
@pytest.mark.slow
def test_the_interpreted_triton_back_end_gives_the_same_results(work, monkeypatch):
    pytest.importorskip("triton")
    from graphuq_kernels import gpu

    cpu = torch.device("cpu")
    expected = work(cpu)
    monkeypatch.setattr(dispatch, "_back_end", lambda device_type: gpu)
    assert dispatch.kernels_for(torch.ones(1)) is gpu
    with np.errstate(all="ignore"):  # the interpreter warns where a GPU does not
        assert_close(work(cpu), expected, rtol=1e-4, atol=1e-5)
