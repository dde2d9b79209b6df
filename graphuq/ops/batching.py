"""A batch of calls as one call, whose items lie along the kernels' sample axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..core.torch_private import argument_names
from ..core.transforms import BATCHING_RULES, Dims, Run, item_of, stacked
from .masks import flatten, unflatten


class Axis(NamedTuple):
    """Where an operator takes samples: on the second axis of these arguments, and of every result."""

    arguments: tuple[str, ...]
    are_heads: bool = False  # further samples are further heads, and have no axis of their own
    has_rates: bool = False  # under a hard mask, each sample may have its own rate
    per_head: tuple[str, ...] = ()  # arguments that are [heads, …]


AXES = {
    "graphuq::aggregate": Axis(("x",), has_rates=True),
    "graphuq::aggregate_mean": Axis(("x",)),
    "graphuq::aggregate_max": Axis(("x",)),
    "graphuq::dropout": Axis(("x", "active")),
    "graphuq::dropout_linear": Axis(("x",)),
    "graphuq::attend": Axis(("x", "source_score", "target_score"), are_heads=True),
    "graphuq::attend_dynamic": Axis(("source", "target"), are_heads=True, per_head=("att",)),
}


def over_samples(op: Any, size: int, dims: Dims, arguments: Sequence[Any]) -> Any:
    """A batch whose items draw as successive samples of each seed. Results have the batch first."""
    result = _at_once(op, op, size, dims, arguments) if op.name() in AXES else None
    if result is not None:
        return result
    return stacked(op(*_as_sample(op, item_of(arguments, dims, index), index)) for index in range(size))


def seeds_of(op: Any, arguments: Sequence[Any]) -> dict[int, Any]:
    """The seed of each mask in a call, by its place. The rest of the mask follows it."""
    named = enumerate(zip(argument_names(op), arguments, strict=True))
    return {place: seed for place, (name, seed) in named if name.endswith("seed") and seed is not None}


def _as_sample(op: Any, arguments: list[Any], index: int) -> list[Any]:
    for start in seeds_of(op, arguments):
        place = slice(start, start + len(flatten(None)))
        mask = unflatten(*arguments[place])
        arguments[place] = flatten(mask._replace(first_sample=mask.first_sample + index))
    return arguments


def _under_vmap(op: Any, run: Run, size: int, dims: Dims, arguments: Sequence[Any]) -> Any:
    """Each item must draw what it would alone, which the samples of one seed do not."""
    return None if seeds_of(op, arguments) else _at_once(op, run, size, dims, arguments)


def _at_once(op: Any, run: Run, size: int, dims: Dims, arguments: Sequence[Any]) -> Any:
    """None if something is batched that all samples must share."""
    axis, named = AXES[op.name()], dict(zip(argument_names(op), arguments, strict=True))
    batched = {name: dim for name, dim in zip(named, dims, strict=True) if isinstance(dim, int)}
    rates = ["drop_on_device"] if axis.has_rates and not named["temperature"] else []
    if batched.keys() - {*axis.arguments, *rates}:
        return None
    folded = {
        name: _batch_second(named[name], batched.get(name), size)
        for name in axis.arguments
        if named[name] is not None
    }
    first = folded[axis.arguments[0]]
    is_merged = axis.are_heads or first.dim() == 4  # the items have a second axis already
    if is_merged:
        folded = {name: tensor.flatten(1, 2) for name, tensor in folded.items()}
    folded |= {name: named[name].contiguous() for name in rates if name in batched}
    folded |= {name: named[name].repeat(size, 1) for name in axis.per_head}

    def batch_first(out: Tensor) -> Tensor:
        if out.dim() == 1:  # empty, in place of what only a backward pass needs
            return out.expand(size, -1)
        return (out.unflatten(1, first.shape[1:3]) if is_merged else out).transpose(0, 1)

    result = run(*(named | folded).values())
    return batch_first(result) if isinstance(result, Tensor) else tuple(map(batch_first, result))


def _batch_second(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    if dim is None:
        return tensor.unsqueeze(1).expand(-1, size, *tensor.shape[1:])
    return tensor.movedim(dim, 1)


BATCHING_RULES.update(dict.fromkeys(AXES, _under_vmap))
