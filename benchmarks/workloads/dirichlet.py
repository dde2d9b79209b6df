"""The kernels on Dirichlet evidence: the measures of uncertainty, and the training loss."""

import torch
from torch import Tensor

import graphuq as gq
from graphuq.ops.losses import dirichlet_loss
from graphuq_kernels.spec import LossWeights

from ..peers import formulas
from ..peers.engines import Engine
from .base import Operation, Run, Workload, assert_same, size


class Measures(Workload):
    """Every measure, from a chunk of samples."""

    def __init__(self, data: gq.Dataset, *, classes: int, samples: int):
        super().__init__(data)
        self.log_evidence, self.samples = self.random(self.nodes, samples, classes), samples
        self.moved_bytes = size(self.log_evidence) + 4 * self.nodes * (classes + 6)

    def graphuq(self) -> Run:
        return lambda: vars(gq.ops.dirichlet_uncertainty(self.log_evidence.transpose(0, 1)))

    def tuned(self, engine: Engine) -> Run:
        summed = engine.finish(formulas.summed_measures)
        return lambda: formulas.uncertainty([summed(self.log_evidence)], self.samples)

    def check(self, peer: str, run: Run) -> None:
        theirs, ours = run(), self.graphuq()()
        assert_same(list(theirs.values()), [ours[name] for name in theirs])


class Loss(Operation):
    """The Bayes risk on the training nodes and the KL to a prior and a teacher, with their gradient."""

    _PRIOR_WEIGHT, _TEACHER_WEIGHT = 0.1, 1.0

    def __init__(self, data: gq.Dataset, *, classes: int):
        super().__init__(data, backward=True)
        self.log_evidence = self.leaf(self.random(self.nodes, classes))
        self.prior = 1 + self.random(self.nodes, classes).exp()
        self.teacher = self.random(self.nodes, classes).log_softmax(1)
        self.labelled = data.train_mask.nonzero()[:, 0]
        self.labels = torch.where(data.train_mask, data.y % classes, -1)
        self.moved_bytes = 4 * size(self.log_evidence) + size(self.labels)

    def ours(self, seed: int | None) -> Tensor:
        weights = LossWeights(
            1 / len(self.labelled),
            self._PRIOR_WEIGHT / self.nodes,
            self._TEACHER_WEIGHT / self.teacher.numel(),
        )
        return dirichlet_loss(self.log_evidence, weights, self.labels, self.prior, self.teacher).sum()

    def tuned(self, engine: Engine) -> Run:
        loss = formulas.SubjectiveLoss(self.labelled, self.labels[self.labelled], self.prior, self.teacher)
        return self.passes(engine.finish(loss), self.log_evidence, self._PRIOR_WEIGHT, self._TEACHER_WEIGHT)
