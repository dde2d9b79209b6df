"""The results file: one machine and one commit, and each case's figures.

A case holds what `Case.description` gives, `drops`, `note`, `contenders` and, where it has a floor,
`moved_bytes` and `bandwidth`. A contender holds `seconds` (the median), `rounds`, `spread` and `peak_bytes`,
or else `absent` with the reason. On a GPU, `seconds` is wall time, and `kernel_seconds` may join it.
"""

import json
from pathlib import Path
from typing import Any

from graphuq.core.files import write_text
from graphuq.core.storage import Format

FORMAT = Format("benchmark results", 2, was_unnamed=True)
OURS, CAPTURED = "graphuq", "captured"
OWN_MODELS = "own-model"  # the kind of case that the docs show apart from the others
NAMES = {
    "tuned_torch": "tuned torch",
    "embedding_bag": "`embedding_bag`",
    "compacted": "compacted",
    "compiled": "`torch.compile`",
    "torch_sparse": "torch-sparse",
    "torch_scatter": "torch-scatter",
    "pyg_csr": "PyG with CSR",
    "dgl": "DGL",
    "pyg": "PyG",
    "scipy": "SciPy",
    "dense": "dense masks",
    "kept_bags": "kept rows by `embedding_bag`",
    "kept_csr": "kept rows by CSR",
    "kept_graphuq": "kept rows by ours",
    "own_edge_index": "ours with `edge_index`",
    "own_one_block": "ours with one block",
    "own_recipe": "ours as a recipe",
    CAPTURED: "ours as a CUDA graph",
}
_YARDSTICKS = ("kept_", "own_")

Entry = dict[str, Any]  # of a contender
Record = dict[str, Any]  # of a case


class Results:
    def __init__(self, machine: dict[str, Any], cases: dict[str, Record] | None = None):
        self.machine, self.cases = machine, cases or {}

    @classmethod
    def read(cls, path: Path) -> "Results":
        stored = FORMAT.parse(path.read_bytes(), path)
        if not all(isinstance(stored.get(key), dict) for key in ("machine", "cases")):
            raise ValueError(f"{path} is damaged: it lacks its machine or its cases")
        return cls(stored["machine"], stored["cases"])

    def merged(self, later: "Results") -> "Results":
        """A case that both have is the later one's, whole, so a ratio never spans two runs."""
        keys = self.machine | later.machine
        differing = [key for key in keys if self.machine.get(key) != later.machine.get(key)]
        if differing:
            raise ValueError(f"results that differ in {', '.join(differing)} do not merge")
        return Results(later.machine, self.cases | later.cases)

    def write(self, path: Path) -> None:
        """A line per case. An interrupted run leaves the last whole file."""
        document = FORMAT.seal({"machine": self.machine, "cases": self.cases})
        cases = _lines(document.pop("cases"))
        write_text(path, f'{{{_lines(document)},\n"cases": {{\n{cases}\n}}}}\n')


def _lines(members: dict[str, Any]) -> str:
    return ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in members.items())


def timed(case: Record) -> dict[str, float]:
    """The seconds of each contender that ran."""
    return {name: entry["seconds"] for name, entry in case["contenders"].items() if "seconds" in entry}


def ratios(case: Record) -> dict[str, float]:
    """Each peer's time over ours. The `kept_` yardsticks do less work, and the `own_` ones are ours too."""
    seconds = timed(case)
    peers = [name for name in seconds if name not in (OURS, CAPTURED) and not name.startswith(_YARDSTICKS)]
    return {name: seconds[name] / seconds[OURS] for name in peers}


def kernel_timed(case: Record) -> dict[str, float]:
    """The seconds for which each contender kept the GPU busy, where those were taken."""
    entries = case["contenders"].items()
    return {name: entry["kernel_seconds"] for name, entry in entries if "kernel_seconds" in entry}


def in_kernel_time(cases: list[Record]) -> list[Record]:
    """The cases that have kernel times, with those as their only figures."""
    return [
        case | {"contenders": {name: {"seconds": seconds} for name, seconds in kernel_timed(case).items()}}
        for case in cases
        if OURS in kernel_timed(case)
    ]
