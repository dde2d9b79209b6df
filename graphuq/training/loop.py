"""The epoch loop, with early stopping and checkpoints."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..core.torch_private import foreach_lerp_
from ..recipe import UNTIL_IT_STOPS, Recipe
from .capture import CapturedStep, captures_on
from .checkpoint import Checkpoint, Stage
from .progress import progress_bar
from .statistics import batch_norms
from .task import Task

Record = dict[str, Any]

_BLIND_EPOCHS = 1000  # where training would go on until it stops, but nothing is validated that could stop it


class History(NamedTuple):
    epoch: int  # whose weights were kept
    records: list[Record]


class Learner(Protocol):
    """What trains a network."""

    capturable: bool  # its step never waits for the device, and takes the epoch as a tensor too

    def step(self, epoch: Any) -> Tensor:
        """One epoch. Returns its loss."""

    def observe(self) -> Record:
        """Called every few epochs. Where it reports `val_loss` and `val_accuracy`, they choose the epoch.

        Its values are tensors, which the loop fetches all at once.
        """

    def state(self) -> dict[str, Tensor]:
        """The very tensors that it carries from one epoch to the next, besides the network's own."""


def run_epochs(network: torch.nn.Module, recipe: Recipe, learner: Learner, task: Task) -> History:
    """Trains to the end or until patience runs out, and leaves the chosen epoch's weights in place."""
    checkpoint = task.checkpoint
    stage = checkpoint.next_stage() if checkpoint else Stage()
    if not stage.finished:
        _Run(network, recipe, learner, stage).finish(task.title, checkpoint)
        if checkpoint:
            checkpoint.save(network.state_dict())
    elif checkpoint:
        checkpoint.restore(network.state_dict())
    return History(stage.chosen, stage.history)


class _Run:
    def __init__(self, network: torch.nn.Module, recipe: Recipe, learner: Learner, stage: Stage):
        self.network, self.recipe, self.learner, self.stage = network, recipe, learner, stage
        self.average = _Average(network, recipe.averaging)
        self.open_ended = recipe.epochs >= UNTIL_IT_STOPS
        self.best = max((_merit(record, recipe) for record in stage.history), default=(-math.inf, 0.0))
        # Stays empty where nothing is validated, since the last epoch is then the one to keep.
        self.chosen_weights = self._copy() if stage.history and "val_loss" in stage.history[0] else {}

    def finish(self, title: str | None, checkpoint: Checkpoint | None) -> None:
        stage, last = self.stage, self.recipe.epochs
        if checkpoint and stage.epoch:
            checkpoint.restore(self._state())
        step: Callable[[int], Tensor] = self.learner.step
        device = next(self.network.parameters()).device
        if captures_on(device) and self.learner.capturable:
            step = CapturedStep(self.learner.step, device)
        with progress_bar(title, stage.epoch, None if self.open_ended else last) as advance:
            while not stage.finished:
                stage.epoch += 1
                loss = step(stage.epoch)
                self.average.update(stage.epoch)
                advance()
                if stage.epoch % self.recipe.validate_every == 0 or stage.epoch == last:
                    self._record(loss)
                    stage.finished = stage.epoch == last or self._stops_early()
                if checkpoint and not stage.finished and checkpoint.is_due():
                    checkpoint.save(self._state())
        if self.chosen_weights:
            self.network.load_state_dict(self.chosen_weights)
        else:
            self.average.swap()

    def _record(self, loss: Tensor) -> None:
        with self.average.in_place():
            record = {"epoch": self.stage.epoch} | _fetched({"loss": loss} | self.learner.observe())
            if not all(math.isfinite(value) for value in record.values() if isinstance(value, float)):
                raise FloatingPointError(
                    f"training diverged by epoch {self.stage.epoch}: lower lr, or scale the features down"
                )
            self.stage.history.append(record)
            if (merit := _merit(record, self.recipe)) > self.best:
                self.best, self.stage.chosen = merit, self.stage.epoch
                if "val_loss" in record:
                    self.chosen_weights = self._copy()

    def _stops_early(self) -> bool:
        if self.chosen_weights:
            return self.stage.epoch - self.stage.chosen >= self.recipe.patience
        return self.open_ended and self.stage.epoch >= _BLIND_EPOCHS

    def _copy(self) -> dict[str, Tensor]:
        return {name: weight.clone() for name, weight in self.network.state_dict().items()}

    def _state(self) -> dict[str, Tensor]:
        chosen = {f"chosen.{name}": weight for name, weight in self.chosen_weights.items()}
        means = {f"average.{index}": mean for index, mean in enumerate(self.average.means)}
        return self.network.state_dict() | chosen | means | self.learner.state()


class _Average:
    """An exponential moving average of the weights and of batch norm's statistics, which wavers less."""

    def __init__(self, network: torch.nn.Module, decay: float):
        buffers = (buffer for norm in batch_norms(network) for buffer in norm.buffers(recurse=False))
        statistics = [buffer for buffer in buffers if buffer.is_floating_point()]
        self.decay, self.weights = decay, [*network.parameters(), *statistics] if decay else []
        self.means = [weight.detach().clone() for weight in self.weights]

    def update(self, epoch: int) -> None:
        if self.means:
            with torch.no_grad():
                foreach_lerp_(self.means, self.weights, max(1 - self.decay, 1 / epoch))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        self.swap()
        yield
        self.swap()

    def swap(self) -> None:
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.data, weight.data = weight.data, mean.data


def _fetched(record: Record) -> Record:
    """Numbers for scalars and lists for vectors, for one wait."""
    values = torch.cat([value.double().flatten() for value in record.values()]).cpu()
    parts = values.split([value.numel() for value in record.values()])
    return {
        name: part.view(value.shape).tolist()
        for (name, value), part in zip(record.items(), parts, strict=True)
    }


def _merit(record: Record, recipe: Recipe) -> tuple[float, float]:
    if "val_loss" not in record:
        return 0.0, record["epoch"]
    return record["val_accuracy"] if recipe.select == "accuracy" else 0.0, -record["val_loss"]


def validation_record(log_probs: Tensor, labels: Tensor) -> Record:
    return {
        "val_loss": torch.nn.functional.nll_loss(log_probs, labels),
        "val_accuracy": (log_probs.argmax(1) == labels).double().mean(),
    }
