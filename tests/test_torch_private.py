"""Each private name of torch's still does what graphuq uses it for, and all of them are in one module."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import graphuq
from graphuq.core import torch_private as private


def test_no_other_module_has_one():
    names = r"torch[\w.]*\._(?!_)|from torch\S* import .*\b_|\._(modules|parameters|buffers|\w+_hooks)\b"
    files = Path(graphuq.__file__).parent.rglob("*.py")
    assert [file.name for file in files if re.search(names, file.read_text("utf-8"))] == ["torch_private.py"]


def test_each_has_a_test():
    defined = re.findall(r"^(?:def )?(\w+)(?:\(| =)", inspect.getsource(private), re.MULTILINE)
    assert defined and [name for name in defined if f"test_{name}" not in globals()] == []


def test_any_requires_grad():
    plain, learnt = torch.ones(1), torch.ones(1, requires_grad=True)
    assert private.any_requires_grad(None, 1.0, plain, learnt) and not private.any_requires_grad(plain, [2])


def test_are_transforms_active():
    assert torch.vmap(lambda x: x * private.are_transforms_active())(torch.ones(1)) == 1
    assert not private.are_transforms_active()


def test_are_saves_hooked():
    with torch.autograd.graph.save_on_cpu():
        assert private.are_saves_hooked()
    assert not private.are_saves_hooked()


def test_bare_apply():
    class Doubling(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)

    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(private.bare_apply(Doubling)(x), x)[0] == 2


def test_is_graph_kept():
    x, answers = torch.ones((), requires_grad=True), []
    x.register_hook(lambda _: answers.append(private.is_graph_kept()))
    for keep in (True, False):
        (2 * x).backward(retain_graph=keep)
    assert answers == [True, False]


def test_assert_async():
    private.assert_async(torch.tensor(True), "fine")
    with pytest.raises(RuntimeError, match="the rule"):
        private.assert_async(torch.tensor(False), "the rule")


def test_below_autograd():
    with private.below_autograd():
        assert not (2 * torch.ones(1, requires_grad=True)).requires_grad


def test_foreach_lerp_():
    means = [torch.zeros(2), torch.ones(1)]
    private.foreach_lerp_(means, [torch.ones(2), torch.zeros(1)], 0.25)
    assert [mean.tolist() for mean in means] == [[0.25, 0.25], [0.75]]


def test_in_forward_mode():
    with forward_ad.dual_level():
        assert private.in_forward_mode()
    assert not private.in_forward_mode()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_is_listened_to():
    seen = []
    with FlopCounterMode(display=False):
        seen.append(private.is_listened_to())
    torch.jit.trace(
        lambda x: seen.append(private.is_listened_to()) or x + 1, torch.ones(1), check_trace=False
    )
    assert seen == [True, True] and not private.is_listened_to()


def test_dispatch_keys():
    plain, learnt = torch.ones(2, 2), torch.ones(3, requires_grad=True)
    assert private.dispatch_keys(learnt) == private.dispatch_keys(plain)
    assert private.dispatch_keys(plain.to_sparse()) != private.dispatch_keys(plain)


def test_named_keys():
    with torch.inference_mode():
        assert private.named_keys(["CPU", "AutocastCPU"]) == private.dispatch_keys(torch.ones(1))


def test_adam_step_():
    theirs = torch.randn(5, requires_grad=True)
    ours, state = theirs.detach().clone(), (torch.zeros(5), torch.zeros(5), torch.zeros(()))
    optimiser = torch.optim.Adam([theirs], lr=0.1, weight_decay=0.3)
    for _ in range(3):
        theirs.grad = torch.randn(5)
        optimiser.step()
        private.adam_step_([ours], [theirs.grad], [state], 0.1, 0.3)
    assert_close(ours, theirs.detach())


@pytest.mark.parametrize(
    "intercept",
    [
        lambda layer: layer.register_forward_hook(print),
        lambda layer: layer.register_forward_pre_hook(print),
        lambda layer: layer.register_full_backward_hook(print),
        lambda layer: layer.register_full_backward_pre_hook(print),
        lambda layer: torch.nn.modules.module.register_module_full_backward_hook(print),
        lambda layer: torch.nn.modules.module.register_module_full_backward_pre_hook(print),
        lambda layer: torch.nn.modules.module.register_module_forward_hook(print),
        lambda layer: torch.nn.modules.module.register_module_forward_pre_hook(print),
        lambda layer: layer.compile(backend="eager"),
        lambda layer: setattr(layer, "forward", print),
    ],
)
def test_is_intercepted(intercept):
    layer = torch.nn.Linear(1, 1)
    assert not private.is_intercepted(layer)
    handle = intercept(layer)
    found = private.is_intercepted(layer)
    if handle:
        handle.remove()
    assert found


def test_is_compiled():
    layer = torch.nn.Linear(1, 1)
    assert not private.is_compiled(layer)
    layer.compile(backend="eager")
    assert private.is_compiled(layer)


def test_forward_hooks():
    layer = torch.nn.Linear(1, 1)
    layer.register_forward_hook(min), layer.register_forward_pre_hook(max)
    with torch.nn.modules.module.register_module_forward_hook(abs):
        assert set(private.forward_hooks(layer)) == {min, max, abs}


def test_own_buffers():
    assert private.own_buffers(torch.nn.InstanceNorm1d(1))["running_mean"] is None


def test_leaves():
    assert private.leaves([1, {"key": (2, 3)}]) == [1, 2, 3]


def test_is_composite():
    assert private.is_composite(torch.ops.aten.where.default)
    assert not private.is_composite(torch.ops.aten.nonzero.default)


def test_shallow_copy():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Dropout(1.0))
    copy, x = private.shallow_copy(network, lambda weight: 2 * weight, training=False), torch.randn(3, 2)
    assert_close(copy(x), 2 * network[0](x))
    assert network[1].training


def test_map_instances():
    assert private.map_instances(int, str, ([1, 2.0], {"key": 3})) == (["1", 2.0], {"key": "3"})


def test_wrapper_tensor():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: torch.ones(1))

    huge = private.wrapper_tensor(Wrapper, (2**20, 2**20), dtype=torch.float64, device="cpu")
    assert (len(huge), huge.dtype, huge.sum()) == (2**20, torch.float64, 1)


def test_outside_transforms():
    def inside(x):
        with private.outside_transforms():
            assert not private.are_transforms_active()
        return x * x

    assert torch.func.grad(inside)(torch.ones(())) == 2


def test_is_under_func_grad():
    def asked(x):
        return x * private.is_under_func_grad()

    assert torch.func.grad(lambda x: torch.vmap(asked)(x).sum())(torch.ones(1)) == 1
    assert torch.vmap(asked)(torch.ones(1)) == 0 and not private.is_under_func_grad()


def test_whole_batch():
    seen, items = [], torch.arange(3.0)
    gradient = torch.func.grad(lambda x: seen.append(private.whole_batch(x)) or x)
    torch.vmap(gradient)(items)
    gradient(items[0])
    assert torch.equal(seen[0], items) and seen[1] is None


def test_is_faking():
    with FakeTensorMode():
        assert private.is_faking()
    assert not private.is_faking()


def test_argument_names():
    assert private.argument_names(torch.ops.aten.add.Tensor) == ["self", "other", "alpha"]


def test_written_arguments():
    operators = torch.ops.aten.add_.Tensor, torch.ops.aten.add.out, torch.ops.aten.view.default
    assert list(map(private.written_arguments, operators)) == [["self"], ["out"], []]


def test_has_batching_rule():
    operators = torch.ops.aten.relu.default, torch.ops.aten.rand.default, torch.ops.aten.histc.default
    assert list(map(private.has_batching_rule, operators)) == [True, True, False]


def test_dispatch_mode():
    class Naming(private.DispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            seen.append(op)
            return op(*arguments, **keywords)

    seen = []
    with Naming():
        torch.ones(1)
    assert seen == [torch.ops.aten.ones.default]
    assert not hasattr(Naming.__torch_dispatch__, "__wrapped__")  # by what would import the compiler


def test_is_transforms_own():
    outside = torch.ones(1)
    owned = torch.vmap(lambda x: x * private.is_transforms_own(x) + private.is_transforms_own(outside))
    assert owned(outside) == 1
