"""The pretend device refuses what CUDA refuses, and counts what it is asked to do."""

import copy
import inspect

import pytest
import torch

import graphuq as gq
from graphuq.core import dispatch
from graphuq_kernels import cpu, gpu

from ..kernels.inputs import make_mask
from . import pretend

pytestmark = pytest.mark.quick


@pytest.fixture
def x():
    with pretend.device():
        yield torch.arange(6.0, device="cuda").view(2, 3)


MADE_THERE = {
    "arithmetic": lambda x: x * torch.tensor(2.0) + 1,
    "a view": lambda x: x.t()[1:],
    "a cast": lambda x: x.double(),
    "like": torch.zeros_like,
    "new": lambda x: x.new_tensor([1, 2]),
    "as_tensor": lambda x: torch.as_tensor([1, 2], device=x.device),
    "to another's": lambda x: torch.ones(2).to(x),
    "a module": lambda x: torch.nn.Linear(2, 2).to("cuda").weight,
    "a deep copy": copy.deepcopy,
    "sparse": lambda x: x.to_sparse().values(),
    "a gradient": lambda x: torch.autograd.grad(x.requires_grad_()[0].cpu().sum(), x)[0],
}


@pytest.mark.parametrize("make", MADE_THERE.values(), ids=MADE_THERE)
def test_results_are_on_the_device(x, make):
    result = make(x)
    assert (result.device, result.is_cuda, result.is_cpu) == (torch.device("cuda:0"), True, False)


def test_a_copy_to_the_host_is_a_copy(x):
    x.cpu().numpy()[:] = 0
    assert x.sum().item() == 15
    assert torch.ones_like(x, device="cpu").is_cpu


REFUSED = {
    "a CPU tensor among CUDA ones": (lambda x: x + torch.ones(3), "same device"),
    "in a list": (lambda x: torch.cat([x, torch.ones(1, 3)]), "same device"),
    "a CUDA index of a CPU tensor": (lambda x: torch.ones(9)[x.long()], "same device"),
    "a CPU scalar changed in place": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "numpy": (lambda x: x.numpy(), "to numpy"),
    "a CPU generator": (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    "a CPU generator in a factory": (
        lambda x: torch.rand(1, generator=torch.Generator(), device=0),
        "generator",
    ),
    "a second GPU": (lambda x: x.to("cuda:1"), "invalid device"),
    "a CUDA tensor in C++": (lambda x: cpu.dropout(x[None], make_mask(), None), "given a CUDA tensor"),
}


@pytest.mark.parametrize(("mistake", "message"), REFUSED.values(), ids=REFUSED)
def test_mistakes_raise(x, mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(x)


@pytest.mark.parametrize("emulate", [False, True], ids=["fast", "emulated"])
def test_triton_refuses_a_cpu_tensor(emulate):
    with pretend.device(emulate), pytest.raises(ValueError, match="cpu tensor"):
        gpu.dropout(torch.ones(30, 1, 8, device="cuda"), make_mask(), None)


def test_a_backward_rule_in_python_sees_the_device(x):
    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad * torch.ones(3))

    with pytest.raises(RuntimeError, match="same device"):
        Careless.apply(x.requires_grad_()).sum().backward()


WORK_AND_WAITS = {
    "views and allocations": (lambda x: (x.t(), x[0], x.reshape(-1), x.detach(), torch.empty_like(x)), 0, 0),
    "work on the host": (lambda x: torch.ones(3).sum().item(), 0, 0),
    "arithmetic": (lambda x: (x + 1).relu_(), 2, 0),
    "a fill under a mask": (lambda x: x.__setitem__(x > 2, 0.0), 2, 0),
    "item": (lambda x: x.sum().item(), 1, 1),
    "bool": (lambda x: bool(x[0, 0]), 0, 1),
    "tolist": (lambda x: x.tolist(), 0, 1),
    "there and back": (lambda x: x.cpu().cuda(), 0, 2),
    "a boolean index": (lambda x: x[x > 2], 2, 1),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode], ids=["autograd", "inference"])
@pytest.mark.parametrize(("action", "operations", "waits"), WORK_AND_WAITS.values(), ids=WORK_AND_WAITS)
def test_counts(x, mode, action, operations, waits):
    with mode(), pretend.counting() as counts:
        action(x)
    assert (counts.operations.total(), counts.synchronisations.total()) == (operations, waits), str(counts)


def test_counts_name_their_call_sites(x):
    with pretend.counting() as counts:
        _, line = x.tolist(), inspect.currentframe().f_lineno
    assert counts.synchronisations == {("tolist", f"test_pretend.py:{line}"): 1}


@pytest.mark.parametrize("emulate", [False, True], ids=["fast", "emulated"])
def test_launches_are_counted_forward_and_backward(emulate):
    with pretend.device(emulate):
        graph = gq.Graph(torch.tensor([[0, 1, 2], [1, 2, 2]], device="cuda"), 3)
        x = torch.ones(3, 4, device="cuda", requires_grad=True)
        with pretend.counting() as counts:
            gq.ops.aggregate(graph, x).sum().backward()
        assert x.grad.sum().item() == 3 * 4
    assert counts.launches.by_name() == {"_aggregate": 2}
    assert all(site.startswith("ops/") for _, site in counts.launches)


def test_graphuq_keeps_to_its_eager_path(x):
    assert dispatch._needs_no_dispatch((x,))


def test_nothing_is_left_behind():
    launcher = gpu.aggregate
    with pretend.device():
        x = torch.ones(1, device="cuda")
    assert x.is_cpu
    assert not torch.cuda.is_available()
    assert gpu.aggregate is launcher
