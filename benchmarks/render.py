"""Prints the tables of results files; with --publish, puts them and their chart into the docs."""

import argparse
import functools
from pathlib import Path

from graphuq.core.files import write_text

from . import chart, tables
from .records import Results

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
    parts = tables.machine(results.machine), tables.stand_ins(cases), targets, tables.capture(cases)
    return "\n\n".join(filter(None, parts)) + "\n"


def _own_models(path: Path) -> list[str]:
    heading = "## Models of your own, on the CPU"
    if not path.exists():
        return [heading, tables.targets([], path.stem)]
    results = Results.read(path)
    cases = list(results.cases.values())
    return [
        heading,
        f"{tables.machine(results.machine)} [What is compared](#models-of-your-own) is described below.",
        tables.stand_ins(cases),
        tables.targets(cases, path.stem),
        "Each other contender's time is a multiple of ours, and ¹ marks a single round:",
        tables.times(cases),
        tables.memory(cases, ("pyg", "pyg_csr")),
    ]


def docs_part(folder: Path) -> str:
    """From the published results in that folder."""
    parts = []
    for device, title in _DEVICES.items():
        parts.append(f"## On {title}")
        if not (path := folder / f"{device}.json").exists():
            parts += [f"**Nothing has been timed on {title}.**", tables.targets([], device)]
            continue
        results = Results.read(path)
        cases = list(results.cases.values())
        weighed = [case for case in cases if case["target"] and case["kind"] != "kernel"]
        parts += [
            f"{tables.machine(results.machine)} [Every case](../benchmarks/results/{device}.md) has its "
            "time, memory and distance from the floor.",
            f"![Each peer's time as a multiple of graphuq's](benchmarks-{device}.svg)",
            tables.stand_ins(cases),
            tables.targets(cases, device),
            tables.capture(cases),
            "### Where we lose",
            tables.losses(cases),
            "### Memory",
            tables.memory(weighed, ("tuned_torch", "pyg")),
            tables.processes(cases),
        ]
    return "\n\n".join(filter(None, [*parts, *_own_models(folder / "cpu-own-models.json")]))


def publish(results: Results, root: Path) -> None:
    """These results replace the published parts that they have cases of."""
    folder, page, device = root / "benchmarks/results", root / "docs/benchmarks.md", results.machine["device"]
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} lacks the lines {START} and {END}")
    parts = results.parts()
    for name, part in parts.items():
        part.write(folder / f"{name}.json")
    if device in parts:
        write_text(folder / f"{device}.md", full_page(parts[device]))
        chart.draw(list(parts[device].cases.values()), page.with_name(f"benchmarks-{device}.svg"))
    write_text(page, f"{before}{START}\n\n{docs_part(folder)}\n\n{END}{after}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.render", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="of one machine; a later one's cases prevail")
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
