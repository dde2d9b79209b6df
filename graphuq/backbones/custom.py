"""A user's own module as a backbone. Nothing is known of it, so it has no trait and takes no fast path."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..core.keys import Key
from ..core.notices import warn
from ..core.torch_private import own_buffers
from ..graph import Graph
from ..heads import HEADS
from ..nn.bayesian import learning_layers
from ..nn.layer import dense as dense_features
from ..nn.modes import predicting, seeded
from ..ops.features import Features
from ..recipe import Recipe, names
from .base import Backbone, Edges
from .costs import Costs, Shape
from .identity import Outline, answer, outline
from .stack import Stack

NAME = "custom"
Factory = Callable[[int, int], torch.nn.Module]

_UNLISTED = "unlisted."
_HOW = "pass backbone=make, where make(inputs, outputs) builds a new torch module"


class Custom(Backbone):
    """It draws from torch's generator, which is seeded from the key for each step and each sample."""

    settings = names("kl_weight kl_ramp")  # for any of our layers in it that learn a drop rate
    # The module has a shape of its own, and a fixed number of epochs suits only the network it was set for.
    tolerated = Stack.settings - names("residual norm l2 track_variation")
    defaults: ClassVar = {"select": "accuracy"}
    ignores_weights = "your module is called as module(x, edge_index)"

    def __init__(self, recipe: Recipe, inputs: int, outputs: int, factory: Factory | None = None):
        super().__init__(recipe, inputs, outputs)
        if factory is None:
            raise ValueError(f"a {NAME} backbone needs the function that builds it: {_HOW}")
        try:
            self.inputs, self.outputs, self.module = inputs, outputs, factory(inputs, outputs)
        except Exception as error:
            error.add_note(f"graphuq called the backbone's factory with ({inputs}, {outputs}): {_HOW}")
            raise
        if not isinstance(self.module, torch.nn.Module):
            raise TypeError(f"the backbone's factory returned a {type(self.module).__name__}: {_HOW}")
        for layer in self.module.modules():
            if getattr(layer, "cached", None) is True:  # PyG's would answer for the first graph for ever
                vars(layer).update(
                    {name: None for name in vars(layer) if name.startswith("_cached_")}, cached=False
                )
        self.frozen = list(filter(_is_frozen_norm, self.module.modules()))
        self._materialise(inputs)
        _check_state(self.module)
        self.outline, self.has_run = outline(self.module), False
        self.unlisted = list(_unlisted_buffers(self.module))
        self.register_state_dict_post_hook(_save_unlisted)
        self.register_load_state_dict_pre_hook(_load_unlisted)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.frozen:
            norm.eval()
        return self

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        """The dense features, the edge index and the output that pass between us."""
        passing = shape.features + shape.classes + 4 * shape.edges / max(shape.nodes, 1)
        widths = [shape.features, shape.classes]
        return Costs(widths, [0], widest=shape.classes, sample=passing, kept=0, passing=passing, weightings=0)

    def forward(self, x: Features, edges: Edges, key: Key) -> Tensor:
        assert isinstance(edges, Graph)
        dense = dense_features(x, self)
        dense = dense.clone() if dense is x else dense  # which the module may change in place
        with seeded(key.child(key.first_sample).torch_seed(), dense.device):
            out = self._call(dense, edges.edge_index)
        if not self.has_run and out.isnan().any():  # later, it would be training that diverged
            raise ValueError(
                "your module returned NaN in its first pass: look for a 0 / 0, as of a degree of 0"
            )
        self.has_run = True
        return out

    def matrices(self) -> list[list[Tensor]]:
        """As one layer, since the order in which it uses them cannot be told."""
        return [[weight for weight in self.module.parameters() if weight.dim() > 1]]

    def rates(self) -> list[Any]:
        return [layer.rate for layer in learning_layers(self.module)]

    def review(self, inputs: Any, key: Key) -> None:
        with self.predicting(sample=True) as network:
            one, other = (network(*inputs, key._replace(first_sample=sample)) for sample in range(2))
        if self.recipe.monte_carlo and torch.equal(one, other):
            warn(
                "nothing in your module is random, so its Monte Carlo samples are all alike and show no "
                "epistemic uncertainty: give it dropout, or pass monte_carlo=False"
            )
        sums = one.sum(1) if one.min() >= 0 else one.exp().sum(1)
        if (sums - 1).abs().max() < 1e-4 and (one.min() >= 0 or HEADS[self.recipe.head].reads_magnitude):
            warn(
                f"your module ends in a softmax or a log-softmax, which spoils a {self.recipe.head} head's "
                "probabilities and uncertainty: return the last layer's output as it is"
            )

    def _call(self, x: Tensor, edge_index: Tensor) -> Tensor:
        out = _called(self.module, x, edge_index)
        if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == (len(x), self.outputs)):
            remedy = (
                "give its last layer `outputs` channels" if isinstance(out, Tensor) else "return only those"
            )
            raise ValueError(
                f"your module must return floats of shape [nodes, classes], here [{len(x)}, {self.outputs}], "
                f"but returned {_described(out)}: in make(inputs, outputs), {remedy}"
            )
        return out.to(x.dtype)

    @torch.no_grad()
    def _materialise(self, inputs: int) -> None:
        """Lazy layers take their sizes from a first call."""
        tensors = list(itertools.chain(self.module.parameters(), self.module.buffers()))
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            self.module.eval()
            x = torch.zeros(2, inputs, dtype=tensors[0].dtype, device=tensors[0].device)
            self._call(x, torch.tensor([[0, 1], [1, 0]], device=x.device))


def checked_factory(factory: Any) -> Factory:
    """A teacher and each member of an ensemble need a module of their own, and so does loading."""
    if isinstance(factory, str):
        raise TypeError(f"a saved model knows its backbone's name, so leave out backbone={factory!r}")
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise TypeError(f"backbone must be a name or a function, not a {type(factory).__name__}: {_HOW}")
    return factory


def classes_of(module: torch.nn.Module, x: Tensor, graph: Graph) -> int:
    """The width of a trained module's output."""
    with predicting(module, sample=False), seeded(0, x.device):
        out = _called(module, x.detach().to_dense().clone(), graph.edge_index)
    if not (
        isinstance(out, Tensor)
        and out.is_floating_point()
        and out.dim() == 2
        and len(out) == len(x)
        and out.shape[1] > 1
    ):
        raise ValueError(
            f"your module must return floats of shape [nodes, classes], here [{len(x)}, 2 or more], but "
            f"returned {_described(out)}. For one logit z per node, return torch.stack([0 * z, z], 1)"
        )
    return out.shape[1]


def check_apart(networks: Iterable[torch.nn.Module]) -> None:
    weights = [weight for network in networks for weight in network.parameters() if weight.requires_grad]
    if len(set(map(id, weights))) < len(weights):
        raise ValueError(f"the backbone's factory gave two networks the same weights: {_HOW} on each call")


def outline_of(network: torch.nn.Module) -> Outline:
    """Of the user's module in it, if there is one."""
    return next((module.outline for module in network.modules() if isinstance(module, Custom)), {})


def answer_of(network: torch.nn.Module) -> list[float]:
    """Of the first user's module in it."""
    own = next(module for module in network.modules() if isinstance(module, Custom))
    return answer(own.module, own.inputs)


def _is_frozen_norm(part: torch.nn.Module) -> bool:
    """As in a pretrained encoder, whose statistics are to stay."""
    learns = [weight.requires_grad for weight in part.parameters()]
    return hasattr(part, "running_mean") and not part.training and bool(learns) and not any(learns)


def _unlisted_buffers(module: torch.nn.Module) -> dict[str, Tensor]:
    """The dense ones that are not persistent. The factory need not give them the same values again."""
    listed, buffers = module.state_dict(), module.named_buffers()
    return {
        name: own
        for name, own in buffers
        if name not in listed and own.layout == torch.strided and own.numel()
    }


def _save_unlisted(network: Custom, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Beside the module's keys, so that its own `state_dict` stays what its author made it."""
    for name, buffer in network.module.named_buffers():
        if name in network.unlisted:
            state[f"{prefix}{_UNLISTED}{name}"] = buffer.detach()


def _load_unlisted(network: Custom, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix + _UNLISTED)]:
        path, _dot, name = key.removeprefix(prefix + _UNLISTED).rpartition(".")
        owner = dict(network.module.named_modules()).get(path)
        if owner is not None and name in own_buffers(owner):  # or else torch reports an unexpected key
            setattr(owner, name, state.pop(key).clone())


def _called(module: torch.nn.Module, x: Tensor, edge_index: Tensor) -> Any:
    try:
        return module(x, edge_index)
    except Exception as error:
        error.add_note(
            f"graphuq called your module as module(x, edge_index), with x {list(x.shape)} and edge_index "
            f"{list(edge_index.shape)}: it must take those two arguments, and {x.shape[1]} features"
        )
        raise


def _described(out: Any) -> str:
    return f"{out.dtype} {list(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"


def _check_state(module: torch.nn.Module) -> None:
    """Now, and not when a trained model turns out to be impossible to save."""
    for name, value in module.state_dict().items():
        if (
            not isinstance(value, Tensor)
            or value.layout != torch.strided
            or torch.nn.parameter.is_lazy(value)
        ):
            raise TypeError(
                f"a model is saved as dense tensors, but {name!r} in your module's state_dict is none: "
                "leave it out, as register_buffer(..., persistent=False) does"
            )
