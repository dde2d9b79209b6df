"""Prints the tables of results files; with --publish, puts them and their chart into the docs."""

import argparse
import functools
from pathlib import Path

from graphuq.core.files import write_text

from . import chart, headline, tables
from .records import OWN_MODELS, Record, Results
from .targets import TARGETS, judge

START, END = "<!-- start of what `python -m benchmarks.render --publish` writes -->", "<!-- end -->"
ROOT = Path(__file__).parents[1]

_DEVICES = {"cpu": "the CPU", "cuda": "a GPU"}


def full_page(results: Results) -> str:
    device, cases = results.machine["device"], list(results.cases.values())
    heading = f"# Every benchmark on {_DEVICES[device]}"
    return "\n\n".join([heading, tables.machine(results.machine), tables.everything(cases, device)]) + "\n"


def brief_page(results: Results) -> str:
    device, cases = results.machine["device"], list(results.cases.values())
    targets = tables.targets(cases, device, only_measured=device == "cpu")
    own = tables.targets(cases, OWN_MODELS, only_measured=True)
    parts = tables.machine(results.machine), tables.stand_ins(cases), targets, own, tables.capture(cases)
    return "\n\n".join(filter(None, parts)) + "\n"


def _own_models(cases: list[Record]) -> list[str]:
    heading = "## Models of your own, on the CPU"
    if not (table := tables.glance(cases, headline.OWN)):
        return [heading, "The published run has none of these cases."]
    verdicts = [judge(target, cases).met for target in TARGETS[OWN_MODELS]]
    return [
        heading,
        "A model of PyG's layers is this many times as fast after `gq.accelerate`. "
        "[What is compared](#models-of-your-own) is described below.",
        table,
        f"They meet {verdicts.count(True)} of [their {len(verdicts)} aims]"
        "(../benchmarks/results/cpu.md#targets-for-models-of-your-own).",
    ]


def _measured(results: Results) -> list[str]:
    device, cases = results.machine["device"], list(results.cases.values())
    weighed = [case for case in cases if case["target"] and case["kind"] in ("layer", "model")]
    return [
        tables.machine(results.machine),
        tables.stand_ins(cases),
        "graphuq is this many times as fast as each [peer](#peers). An empty cell was not timed. "
        f"[The full tables](../benchmarks/results/{device}.md) have every case's time and memory.",
        tables.glance(cases, headline.MAIN),
        f"![Each peer's time as a multiple of graphuq's](benchmarks-{device}.svg)",
        "### Aims",
        tables.targets(cases, device, brief=True),
        tables.capture(cases),
        "### Where we lose",
        tables.losses(cases),
        "### Memory",
        "This is the most memory that a call adds to its inputs.",
        tables.memory(weighed, ("tuned_torch", "pyg_csr", "dgl", "pyg")),
        *(_own_models(cases) if device == "cpu" else ()),
    ]


def docs_part(folder: Path) -> str:
    """From the published results in that folder."""
    parts = []
    for device, title in _DEVICES.items():
        parts.append(f"## On {title}")
        if (path := folder / f"{device}.json").exists():
            parts += _measured(Results.read(path))
        else:
            parts += [f"**Nothing has been timed on {title}.**", tables.targets([], device)]
    return "\n\n".join(filter(None, parts))


def publish(results: Results, root: Path) -> None:
    """These results replace all that was published of their device."""
    folder, page, device = root / "benchmarks/results", root / "docs/benchmarks.md", results.machine["device"]
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} lacks the lines {START} and {END}")
    results.write(folder / f"{device}.json")
    write_text(folder / f"{device}.md", full_page(results))
    chart.draw(list(results.cases.values()), page.with_name(f"benchmarks-{device}.svg"))
    write_text(page, f"{before}{START}\n\n{docs_part(folder)}\n\n{END}{after}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.render", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="of one machine and commit; later cases prevail")
    parser.add_argument("--chart", type=Path, help="draw the chart in this .svg or .png file")
    parser.add_argument("--brief", action="store_true", help="print little more than the targets")
    parser.add_argument("--publish", action="store_true", help="write docs/ and benchmarks/results/")
    options = parser.parse_args()
    try:
        results = functools.reduce(Results.merged, map(Results.read, options.files))
        if options.chart:
            chart.draw(list(results.cases.values()), options.chart)
        if options.publish:
            publish(results, ROOT)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(brief_page(results) if options.brief else full_page(results))


if __name__ == "__main__":
    main()
