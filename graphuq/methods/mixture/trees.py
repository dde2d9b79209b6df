"""Boosted trees on a node's row of the table, and that row's means over one and two hops.

LightGBM grows them. They are kept as tensors and read by torch, so that they run on any device and no
stored text reaches a native parser.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.resizing import register_resizable
from .folds import Fold
from .table import LabelledContext, rounded

_DEPTH = 6
_SPLITS = 2**_DEPTH - 1
_VISITS_AT_ONCE = {"cpu": 1 << 16, "cuda": 1 << 24}
_NODES_PER_LEAF = 5, 20  # at least, from few labels to many
_GROWTH = {
    "learning_rate": 0.1,
    "max_depth": _DEPTH,
    "num_leaves": 31,
    "max_bin": 63,
    "feature_fraction": 0.3,
    "deterministic": True,  # with the next, the same trees at any thread count
    "force_col_wise": True,
    "use_missing": False,
    "verbosity": -1,
}


class Trees(torch.nn.Module):
    """Each tree is a full heap: split i leads to 2i + 1, or to 2i + 2 above its threshold."""

    columns: Tensor
    thresholds: Tensor
    leaves: Tensor

    def __init__(self, num_classes: int):
        super().__init__()
        self.outputs = 1 if num_classes == 2 else num_classes  # trees in a round
        columns, thresholds = torch.zeros(0, _SPLITS, dtype=torch.int16), torch.zeros(0, _SPLITS)
        register_resizable(self, columns=columns, thresholds=thresholds, leaves=torch.zeros(0, _SPLITS + 1))

    def forward(self, context: LabelledContext) -> Tensor:
        return self.logits(aggregated(context))

    def logits(self, rows: Tensor) -> Tensor:
        columns, thresholds, leaves = self.columns.t().long(), self.thresholds.t(), self.leaves.t()
        sums = []
        for part in rows.split(max(1, _VISITS_AT_ONCE[rows.device.type] // leaves.shape[1])):
            place = columns.new_zeros(len(part), leaves.shape[1])
            for _ in range(_DEPTH):
                is_above = part.gather(1, columns.gather(0, place)) > thresholds.gather(0, place)
                place.mul_(2).add_(is_above).add_(1)
            sums.append(leaves.gather(0, place - _SPLITS).view(len(part), -1, self.outputs).sum(1))
        logits = torch.cat(sums)
        return torch.nn.functional.pad(logits, (1, 0)) if self.outputs == 1 else logits

    def fit(self, rows: Tensor, fold: Fold, y: Tensor, most_rounds: int, patience: int, seed: int) -> int:
        """Returns the rounds that it keeps."""
        parts = (fold.labels >= 0).nonzero()[:, 0], fold.held_out
        sets = [(rows[part].cpu().numpy(), y[part].cpu().numpy()) for part in parts if len(part)]
        self.take(_boosted(sets, self.outputs, most_rounds, patience, seed))
        return len(self.leaves) // self.outputs

    def take(self, booster: Any) -> None:
        trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        columns, leaves = (
            np.zeros((len(trees), _SPLITS), np.int16),
            np.zeros((len(trees), _SPLITS + 1), np.float32),
        )
        thresholds = np.full((len(trees), _SPLITS), np.finfo(np.float32).max, np.float64)
        pending = [(index, 0, root) for index, root in enumerate(trees)]
        while pending:
            tree, place, node = pending.pop()
            if "leaf_value" in node:  # the splits below an early leaf all lead to the left
                while place < _SPLITS:
                    place = 2 * place + 1
                leaves[tree, place - _SPLITS] = node["leaf_value"]
            else:
                columns[tree, place], thresholds[tree, place] = node["split_feature"], node["threshold"]
                pending += (
                    (tree, 2 * place + 1, node["left_child"]),
                    (tree, 2 * place + 2, node["right_child"]),
                )
        single = thresholds.astype(np.float32)  # rounded down, so that no float32 changes sides
        single = np.where(single > thresholds, np.nextafter(single, -np.inf), single)
        self.columns, self.thresholds, self.leaves = (
            torch.from_numpy(part).to(self.leaves.device) for part in (columns, single, leaves)
        )


def aggregated(context: LabelledContext) -> Tensor:
    assert context.table is not None
    near = context.average(context.table)
    return torch.cat([context.table, rounded(near), rounded(context.average(near))], 1)


def _boosted(sets: Sequence[Any], outputs: int, rounds: int, patience: int, seed: int) -> Any:
    """On the first set of rows and labels, until the second stops it."""
    import lightgbm

    settings = _GROWTH | {
        "objective": "binary" if outputs == 1 else "multiclass",
        "num_class": outputs,
        "min_data_in_leaf": int(np.clip(len(sets[0][1]) // 50, *_NODES_PER_LEAF)),
        "lambda_l2": min(len(sets[0][1]) / 200, 5.0),  # more would take few labels hundreds of rounds
        "early_stopping_round": patience * (len(sets) > 1),
        "num_threads": torch.get_num_threads(),
        "seed": seed >> 1,
    }
    training = lightgbm.Dataset(*sets[0], params=settings)
    return lightgbm.train(settings, training, rounds, [training.create_valid(*part) for part in sets[1:]])
