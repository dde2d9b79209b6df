"""Every private name of torch's that graphuq uses. tests/test_torch_private.py holds each to its purpose.

They are here for speed, or because no public name answers the question.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch import pyfunctorch
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.utils import _python_dispatch, _pytree

any_requires_grad = torch._C._any_requires_grad
are_transforms_active = torch._C._are_functorch_transforms_active
assert_async = torch._assert_async
below_autograd = torch._C._AutoDispatchBelowAutograd
foreach_lerp_ = torch._foreach_lerp_
is_graph_kept = torch._C._autograd._get_current_graph_task_keep_graph
is_transforms_own = _functorch.is_functorch_wrapped_tensor
leaves = _pytree.tree_leaves
map_instances = _pytree.tree_map_only
outside_transforms = pyfunctorch.temporarily_clear_interpreter_stack
wrapper_tensor = Tensor._make_wrapper_subclass


def are_saves_hooked() -> bool:
    """Within `saved_tensors_hooks`, on which checkpointing and `save_on_cpu` are built."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def bare_apply(function: Any) -> Any:
    """An `autograd.Function`'s `apply`, less its care for `vmap`."""
    return super(torch.autograd.Function, function).apply


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_under_func_grad() -> bool:
    """Under `torch.func.grad`, `vjp` or what is made of them, at any depth. The compiler can trace this."""
    if not are_transforms_active():
        return False
    level = pyfunctorch.retrieve_current_functorch_interpreter()
    if level.key() == _functorch.TransformType.Grad:
        return True
    with level.lower():
        return is_under_func_grad()


def whole_batch(tensor: Tensor) -> Tensor | None:
    """If `vmap` has batched the tensor, the plain one that holds every item."""
    is_batched = False
    while is_transforms_own(tensor):
        is_batched |= _functorch.is_batchedtensor(tensor)
        tensor = _functorch.get_unwrapped(tensor)
    return tensor if is_batched else None


def is_faking() -> bool:
    """Whether new tensors have shapes but no values, as under `torch.export`."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_listened_to() -> bool:
    """By a dispatch mode, or by `torch.jit.trace`."""
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def dispatch_keys(tensor: Tensor) -> int:
    """What the dispatcher sees in it, as bits."""
    return torch._C._dispatch_keys(tensor).raw_repr()


def named_keys(names: Iterable[str]) -> int:
    keys = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return functools.reduce(torch._C.DispatchKeySet.__or__, keys).raw_repr()


def adam_step_(
    weights: list[Tensor], grads: list[Tensor], state: Iterable[Iterable[Tensor]], lr: float, decay: float
) -> None:
    """`state` has each weight's mean, mean square and count of steps."""
    means, squares, steps = map(list, zip(*state, strict=True))
    torch._foreach_add_(steps, 1)
    torch._fused_adam_(
        weights, grads, means, squares, [], steps, amsgrad=False, maximize=False,
        lr=lr, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=decay,
    )  # fmt: skip


def is_intercepted(module: torch.nn.Module) -> bool:
    """Whether calling it does more than run its class's `forward`: a hook, a wrapper or compiled code."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
        or module._compiled_call_impl
        or "forward" in vars(module)
    )


def is_compiled(module: torch.nn.Module) -> bool:
    """In place, by its `compile` method."""
    return module._compiled_call_impl is not None


def forward_hooks(module: torch.nn.Module) -> list[Any]:
    """Its own, the further kinds that PyG's layers have, and torch's global ones."""
    endings = "_forward_hooks", "_forward_pre_hooks"
    kinds = [hooks for name, hooks in vars(module).items() if name.endswith(endings)]
    kinds += [modules._global_forward_hooks, modules._global_forward_pre_hooks]
    return [hook for hooks in kinds for hook in hooks.values()]


def own_buffers(module: torch.nn.Module) -> dict[str, Tensor | None]:
    """Unlike `named_buffers`, with those that are None, and each name of one that has several."""
    return dict(module._buffers)


def shallow_copy(module: Any, weight_for: Callable[[Tensor], Tensor], **attributes: Any) -> Any:
    """Of the whole tree, with other weights, and with these attributes in every module."""
    copy = object.__new__(type(module))
    vars(copy).update(
        vars(module),
        **attributes,
        _parameters={
            name: own if own is None else weight_for(own) for name, own in module._parameters.items()
        },
        _modules={
            name: own if own is None else shallow_copy(own, weight_for, **attributes)
            for name, own in module._modules.items()
        },
    )
    return copy


@functools.cache
def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


@functools.cache
def written_arguments(op: Any) -> list[str]:
    """Those that the operator changes in place."""
    return [own.name for own in op._schema.arguments if own.alias_info and own.alias_info.is_write]


@functools.cache
def has_batching_rule(op: Any) -> bool:
    """Without one, `vmap` loops over the items, and warns."""
    keys = "FuncTorchBatched", "FuncTorchVmapMode"  # the second is for those that draw
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)


@functools.cache
def is_composite(op: Any) -> bool:
    """Made of other operators. A dispatch mode is given it whole only under `torch.inference_mode`."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Inside, and in this thread only, `__torch_dispatch__` is given every call of an operator."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call would import the compiler, which takes seconds
