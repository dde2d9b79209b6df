"""Which labels train and which are held out, and training a network on every such fold at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ...data import Dataset
from ...data.splits import dealt, is_validation_drawn
from ...training.loop import Record
from ...training.task import Task
from ..blend.learner import tempered_record

_SHARES = 5  # of which one validates
_ENOUGH_TO_HALVE = 100  # labels. Each fold takes as long as a fit
_CROSS_VALIDATED_BELOW = 250  # with fewer, one share of them is too few to validate and too dear to spare
_FEW_OF_THE_MINORITY = 100  # likewise, outside the commonest class
_FEWEST_TO_CHOOSE = 50  # an epoch by cross-validation. Fewer nodes would choose their noise


class Fold(NamedTuple):
    labels: Tensor  # [N]: those that train, and else −1
    held_out: Tensor  # nodes


def split_for_mixing(data: Dataset, seed: int) -> Dataset:
    """Leaves no validation nodes where it is better to cross-validate. Given ones stay."""
    has_validation, labelled = bool(data.val_mask.any()), data.train_mask | data.val_mask
    if has_validation and not is_validation_drawn(data):
        return data
    counts = data.y[labelled].bincount(minlength=1)
    if counts.sum() < _CROSS_VALIDATED_BELOW or counts.sum() - counts.max() < _FEW_OF_THE_MINORITY:
        return dataclasses.replace(data, train_mask=labelled, val_mask=torch.zeros_like(labelled))
    if has_validation:
        return data
    validating = dealt(data.y, labelled, _SHARES, seed) == 0
    return dataclasses.replace(data, train_mask=labelled & ~validating, val_mask=validating)


def folds_of(task: Task) -> list[Fold]:
    """The last is the one to keep. After a cross-validation it holds no node out."""
    data, (validation, _) = task.data, task.validation_set()
    whole = Fold(torch.where(data.train_mask, data.y, -1), validation)
    if len(validation):
        return [whole]
    count = 2 if data.train_mask.count_nonzero() >= _ENOUGH_TO_HALVE else 3
    turns = dealt(data.y, data.train_mask, count, task.key.torch_seed())
    held = (turns == turn for turn in range(count))
    return [
        *(Fold(whole.labels.masked_fill(out, -1), out.nonzero()[:, 0]) for out in held if out.any()),
        whole,
    ]


def can_choose(folds: Sequence[Fold]) -> bool:
    """Whether the held-out nodes are to choose the epoch."""
    return len(folds[-1].held_out) > 0 or sum(len(fold.held_out) for fold in folds) >= _FEWEST_TO_CHOOSE


class FoldLearner(Protocol):
    capturable: bool

    def step(self, epoch: Any) -> Tensor: ...

    def log_probs(self) -> Tensor:
        """[N, K], without noise."""

    def state(self) -> dict[str, Tensor]: ...


class InStep:
    """A learner for each fold. All their held-out nodes together choose one epoch for all."""

    def __init__(self, learners: Sequence[FoldLearner], folds: Sequence[Fold], truth: Tensor):
        self.learners, self.folds, self.truth = learners, folds, truth
        self.capturable = learners[0].capturable
        self.chooses = can_choose(folds)

    def step(self, epoch: Any) -> Tensor:
        return [learner.step(epoch) for learner in self.learners][-1]

    def observe(self) -> Record:
        pairs = zip(self.learners, self.folds, strict=True)
        held_out = [learner.log_probs()[fold.held_out] for learner, fold in pairs]
        return tempered_record(torch.cat(held_out), self.truth) if self.chooses else {}

    def state(self) -> dict[str, Tensor]:
        states = enumerate(learner.state() for learner in self.learners)
        return {f"fold.{index}.{name}": tensor for index, state in states for name, tensor in state.items()}
