"""One pass of a model, written down as the calls that depend on a random draw.

All else that the pass computed is the same for every sample, and stays in those calls as their constants.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..core.torch_private import DispatchMode, argument_names, is_composite, written_arguments

# These hand a tensor's values to Python without calling an operator.
_READS = (
    *(Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.__repr__),
    *(Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.__index__),
    *(torch.tensor, torch.as_tensor, torch.asarray),
)
_PLAIN = {Tensor, torch.nn.Parameter}
_CHOICES = (torch.bool, torch.uint8)


@dataclass(eq=False)
class Drawn:
    """Stands for a tensor that differs from sample to sample."""

    shape: torch.Size
    nbytes: int
    memory: object  # the same for its views, and for what a change in place returns


class Step(NamedTuple):
    function: Any
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    results: list[Drawn]

    def inputs(self) -> list[Drawn]:
        return list(instances(Drawn, (self.arguments, self.keywords)))


class Recording(NamedTuple):
    steps: list[Step]
    output: Drawn | Tensor


def instances(kind: type, value: Any) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from instances(kind, item)


def replaced(kind: type, replace: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, dict):
        return {name: replaced(kind, replace, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [replaced(kind, replace, item) for item in value]
    return value


def record(run: Callable[[], Any]) -> tuple[Any, Recording | None]:
    """What `run` returns, and its recording, unless another draw might have led it to other calls."""
    recorder = _Recorder()
    with _Functions(recorder), recorder:
        out = run()
    output = recorder.name_of(out) if isinstance(out, Tensor) else None
    return out, Recording(recorder.steps, output) if recorder.is_faithful and output is not None else None


def _memory(tensor: Tensor) -> Any:
    """What the tensor's views share."""
    return tensor.untyped_storage() if tensor.layout == torch.strided and not tensor.is_nested else tensor


class _Recorder(DispatchMode):
    """It holds no tensor but the constants, so the pass frees the others as early as it would have."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.is_faithful, self.is_paused = True, False
        self._names = WeakIdKeyDictionary()  # of the tensors that are drawn
        self._states = WeakIdKeyDictionary()  # of memory: "new", made in this pass; "constant"; or "drawn"
        self._memories = WeakIdKeyDictionary()  # what stands for each one that is drawn

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if set(types) - _PLAIN:  # a subclass goes first, and calls operators on the tensors that it holds
            return NotImplemented
        keywords = keywords or {}
        if self.is_paused or not self.is_faithful:
            return op(*arguments, **keywords)
        if is_composite(op):  # whose parts may have a drawn shape, or choose between a view and a copy
            with self:
                return op.decompose(*arguments, **keywords)
        named = dict(zip(argument_names(op), arguments, strict=False)) | keywords
        written = list(instances(Tensor, [named.get(name) for name in written_arguments(op)]))
        if torch.Tag.nondeterministic_seeded not in op.tags and not self.is_drawn(named):
            return self._constant(op, arguments, keywords, written)
        # A batch of samples has other strides than those that such a call spells out.
        if self._has_drawn_shape(op, named) or {"size", "stride"} <= named.keys():
            self.is_faithful = False
        for tensor in written:
            if not self.is_drawn(tensor):  # each sample needs its own copy to change
                self.is_faithful &= self._states.get(_memory(tensor)) == "new"
                self._note(Step(torch.ops.aten.clone.default, (tensor.clone(),), {}, []), tensor)
        result = self.step(op, arguments, keywords)
        self.is_faithful &= result is not None or not written  # or no later step would show the change
        return result

    def is_drawn(self, value: Any) -> bool:
        plain = (tensor for tensor in instances(Tensor, value) if type(tensor) in _PLAIN)
        return any(self._states.get(_memory(tensor)) == "drawn" for tensor in plain)

    def name_of(self, tensor: Tensor) -> Drawn | Tensor:
        if tensor in self._names:
            return self._names[tensor]
        # A view that was taken before its memory was drawn into has no step that makes it.
        self.is_faithful &= type(tensor) in _PLAIN and not self.is_drawn(tensor)
        if self.is_faithful:
            self._states[_memory(tensor)] = "constant"
        return tensor

    def step(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        given, given_by_name = replaced(Tensor, self.name_of, (arguments, keywords))
        was_paused, self.is_paused = self.is_paused, True
        try:
            result = function(*arguments, **keywords)
        finally:
            self.is_paused = was_paused
        self._note(Step(function, given, given_by_name, []), result)
        return result

    def _note(self, step: Step, result: Any) -> None:
        self.steps.append(step)
        results = result if isinstance(result, (list, tuple)) else [result]
        for tensor in () if result is None else results:
            if type(tensor) is not Tensor or _memory(tensor) is tensor:  # Python may branch on a number
                self.is_faithful = False
                return
            # A drawn view of a constant would make that constant look drawn.
            self.is_faithful &= self._states.get(_memory(tensor)) != "constant"
            memory = self._memories.setdefault(_memory(tensor), object())
            self._names[tensor] = name = Drawn(tensor.shape, tensor.nbytes, memory)
            self._states[_memory(tensor)] = "drawn"
            step.results.append(name)

    def _constant(self, op: Any, arguments: Any, keywords: dict[str, Any], written: list[Tensor]) -> Any:
        # A change to anything older than the pass would differ next time, and a step's constant must last.
        self.is_faithful &= all(self._states.get(_memory(tensor)) == "new" for tensor in written)
        result = op(*arguments, **keywords)
        given = [_memory(tensor) for tensor in instances(Tensor, (arguments, keywords))]
        for memory in map(_memory, instances(Tensor, result)):
            if op is torch.ops.aten.lift_fresh.default or not any(memory is own for own in given):
                self._states[memory] = "new"
        return result

    def _has_drawn_shape(self, op: Any, named: dict[str, Any]) -> bool:
        """Or may have: other libraries seldom tag their operators."""
        if op is torch.ops.aten.index.Tensor:  # which is tagged so whatever its indices are
            masks = [index for index in instances(Tensor, named["indices"]) if index.dtype in _CHOICES]
            return self.is_drawn(masks)
        return torch.Tag.dynamic_output_shape in op.tags or op.namespace not in ("aten", "graphuq")


class _Functions(TorchFunctionMode):
    """Sees what operators do not show: values that leave torch, and two calls that we have kernels for."""

    def __init__(self, recorder: _Recorder):
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        recorder, keywords = self._recorder, keywords or {}
        read = arguments if function in _READS else arguments[1:] if function is Tensor.new_tensor else ()
        if recorder.is_drawn(read):
            recorder.is_faithful = False
        elif function is functional.dropout and _is_plain_dropout(*arguments, **keywords):
            return recorder.step(function, (arguments[0], float(keywords["p"])), {})
        elif function is functional.linear and not keywords and self._is_drawn_product(*arguments):
            return recorder.step(function, arguments, {})
        return function(*arguments, **keywords)

    def _is_drawn_product(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
        return _is_plain_matrix(x) and _is_plain_matrix(weight) and self._recorder.is_drawn(x)


def _is_plain_dropout(x: Tensor, p: float, training: bool, inplace: bool) -> bool:
    is_drawing = training and not inplace and not isinstance(p, Tensor) and 0 < p < 1
    return is_drawing and _is_plain_matrix(x) and x.is_contiguous()  # torch's keeps x's strides


def _is_plain_matrix(x: Tensor) -> bool:
    """And nothing is on that would change what a call on it does."""
    is_matrix = type(x) in _PLAIN and x.layout == torch.strided and x.dim() == 2 and x.is_floating_point()
    return is_matrix and not (torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type))
