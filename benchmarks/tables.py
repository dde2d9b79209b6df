"""Results as Markdown tables, padded so that a terminal shows them well too."""

from collections.abc import Iterable, Sequence
from typing import Any

from . import headline
from .graphs import STANDS_IN_FOR
from .records import CAPTURED, NAMES, OURS, OWN_MODELS, Record, in_kernel_time, kernel_timed, ratios, timed
from .targets import TARGETS, Target, Verdict, judge

_SHORT_REASONS = {"does not fit": "too big", "does not compile": "no compile", "not installed": "absent"}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    padded = [
        [cell.ljust(max(map(len, column))) for cell in (column[0], "---", *column[1:])] for column in columns
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{_number(value)}×"


def _option(name: str, value: Any) -> str:
    if value is True:
        return f"with {name}"
    return value if isinstance(value, str) else f"{name} {value}"


def work(case: Record) -> str:
    options = [_option(name, value) for name, value in case["options"].items()]
    return ", ".join(filter(None, (case["work"], *options, case["note"])))


def graph(case: Record) -> str:
    name = case["graph"]
    return f"a generated stand-in for {STANDS_IN_FOR[name]}" if name in STANDS_IN_FOR else name


def label(case: Record) -> str:
    return f"{work(case)} on {graph(case)}"


def stand_ins(cases: list[Record]) -> str:
    used = {case["graph"] for case in cases}
    names = ", ".join(real for generated, real in STANDS_IN_FOR.items() if generated in used)
    return names and f"**Generated graphs of the same size stand in for these real ones: {names}.**"


def machine(described: dict[str, Any]) -> str:
    hardware = described["gpu"] or "{threads} threads of {cpu} ({instruction_set})".format_map(described)
    packages = ["graphuq", "torch", "torch-geometric", "dgl", "torch-sparse", "torch-scatter"]
    packages += ["cuda", "triton"] if described["gpu"] else []
    versions = ", ".join(f"{name} {described[name]}" for name in packages if described.get(name))
    if not (commit := described.get("commit")):
        return f"{hardware}; {versions}."
    changes = ", with uncommitted changes" if described["dirty"] else ""
    return f"{hardware}; {versions}. Measured at commit `{commit[:10]}`{changes}."


def glance(cases: list[Record], rows: list[headline.Row]) -> str:
    """How many times as fast we are, against each peer's best form."""
    lines = []
    for row in rows:
        if chosen := [case for case in cases if row.counts(case)]:
            on = graph(chosen[0]) if len(chosen) == 1 else f"the mean of {len(chosen)} cases"
            cells = (_ratio(headline.mean(figure, chosen)) for figure in headline.columns(row).values())
            lines.append((row.work, on, *cells))
    return _table(("work", "graph", *headline.columns(rows[0])), lines)


def _coverage(verdict: Verdict, brief: bool) -> str:
    count, wanted = len(verdict.covered), verdict.target.mean_of
    if verdict.worst is None:
        return ""
    if verdict.target.tally:
        return f"{count} cases"
    if not wanted:
        worst = f"the worst of {count}" + (" cases" if brief else f": {label(verdict.worst)}")
        return graph(verdict.worst) if count == 1 else worst
    if brief:
        return f"the mean of {count} cases" + ("" if count == wanted else f" of {wanted}")
    widths: dict[str, list[str]] = {}
    for case in verdict.covered:
        widths.setdefault(graph(case), []).append(str(case["options"]["width"]))
    graphs: dict[str, list[str]] = {}
    for name, listed in widths.items():
        graphs.setdefault(", ".join(listed), []).append(name)
    covered = "; ".join(f"width {listed} on {', '.join(names)}" for listed, names in graphs.items())
    return f"geometric mean of {count} of {wanted}: {covered}"


def _aim(target: Target) -> str:
    if target.tally:
        return f"{target.bound:g}"
    return f"≤ {target.bound:g}× its time" if target.at_most else f"≥ {target.bound:g}×"


def _figure(verdict: Verdict) -> str:
    return f"{verdict.figure:g}" if verdict.target.tally and verdict.covered else _ratio(verdict.figure)


def targets(cases: list[Record], part: str, only_measured: bool = False, brief: bool = False) -> str:
    """Those of a key of `TARGETS`. A brief table counts the cases that a full one lists."""
    rows = []
    for target in TARGETS[part]:
        if (verdict := judge(target, cases)).figure is not None or not only_measured:
            met = {True: "yes", False: "**no**", None: ""}[verdict.met]
            cells = _aim(target), _figure(verdict) or "not measured", met
            by_kernels = _figure(judge(target, in_kernel_time(cases)))
            rows.append((target.work, _coverage(verdict, brief), target.against, *cells, by_kernels))
    return _table(("work", "on", "against", "aim", "measured", "met", "in kernel time"), rows)


def losses(cases: list[Record]) -> str:
    """The cases in which some peer is faster, worst first."""
    best = [(*min(ratios(case).items(), key=lambda pair: pair[1]), case) for case in cases if ratios(case)]
    rows = [
        (work(case), graph(case), _number(1e3 * timed(case)[OURS]), NAMES[peer], _ratio(1 / ratio))
        for peer, ratio, case in sorted(best, key=lambda three: three[1])
        if ratio < 1
    ]
    table = _table(("work", "graph", "ours, ms", "fastest peer", "we take"), rows)
    if not best:
        return ""
    return f"A peer is faster in {len(rows)} of the {len(best)} cases that have one" + (
        f":\n\n{table}" if rows else "."
    )


def _time_cell(case: Record, name: str) -> str:
    entry = case["contenders"].get(name)
    if entry is None:
        return ""
    if "absent" in entry:
        return next(short for start, short in _SHORT_REASONS.items() if entry["absent"].startswith(start))
    return _ratio(entry["seconds"] / timed(case)[OURS]) + ("¹" if entry["rounds"] == 1 else "")


def times(cases: list[Record]) -> str:
    def row(case: Record) -> list[str]:
        ours = case["contenders"][OURS]
        spread = f"{ours['spread']:.0%}" if "spread" in ours else ""
        floor = ours["seconds"] * case["bandwidth"] / case["moved_bytes"] if "bandwidth" in case else None
        cells = work(case), graph(case), _number(1e3 * ours["seconds"]), spread, _ratio(floor)
        best = _ratio(min(ratios(case).values(), default=None))
        return [*cells, best, *(_time_cell(case, name) for name in NAMES)]

    headings = ("work", "graph", "ours, ms", "spread", "over the floor", "the best peer", *NAMES.values())
    return _table(headings, map(row, cases))


def kernel_times(cases: list[Record]) -> str:
    """Beside the wall times: what lies between the two is the host's."""

    def row(case: Record) -> list[str]:
        wall, busy = timed(case)[OURS], kernel_timed(case)
        peers = (_ratio(busy[name] / busy[OURS]) if name in busy else "" for name in NAMES)
        return [work(case), graph(case), _number(1e3 * wall), _number(1e3 * busy[OURS]), *peers]

    headings = "work", "graph", "ours, wall ms", "ours, kernel ms", *NAMES.values()
    return _table(headings, (row(case) for case in cases if OURS in kernel_timed(case)))


def capture(cases: list[Record]) -> str:
    rows = (
        (work(case), graph(case), _number(1e3 * plain), _number(1e3 * captured), _ratio(plain / captured))
        for case in cases
        if CAPTURED in timed(case)
        for plain, captured in [(timed(case)[OURS], timed(case)[CAPTURED])]
    )
    return _table(("work", "graph", "wall ms", "with `GRAPHUQ_CUDA_GRAPHS=1`", "gain"), rows)


def memory(cases: list[Record], names: Iterable[str] = tuple(NAMES)) -> str:
    def row(case: Record) -> list[str]:
        peaks = (case["contenders"].get(name, {}).get("peak_bytes") for name in (OURS, *names))
        return [work(case), graph(case), *("" if peak is None else f"{peak / 1e6:,.1f}" for peak in peaks)]

    return _table(("work", "graph", "ours, MB", *(NAMES[name] for name in names)), map(row, cases))


def processes(cases: list[Record]) -> str:
    entries = ((case, case["contenders"][OURS]) for case in cases if case["kind"] == "process")
    rows = (
        (work(case), graph(case), _number(ours["seconds"]), f"{ours['peak_bytes'] / 1e6:,.0f}")
        for case, ours in entries
    )
    return _table(("whole process", "graph", "seconds", "peak, MB"), rows)


def everything(cases: list[Record], device: str) -> str:
    by_kind = {
        title: [case for case in cases if case["kind"] == kind]
        for kind, title in (
            ("kernel", "Kernels"),
            ("layer", "Layers"),
            ("model", "Models"),
            (OWN_MODELS, "Models of your own"),
            ("recipe", "Recipes"),
        )
    }
    reasons = {
        f"- {NAMES[name]} {entry['absent']}: {label(case)}"
        for case in cases
        for name, entry in case["contenders"].items()
        if entry.get("absent", "").startswith("does not")
    }
    sections = {
        "At a glance": glance(cases, [*headline.MAIN, *headline.OWN]),
        **{title: times(chosen) for title, chosen in by_kind.items()},
        "Kernel time": kernel_times(cases),
        "Training steps as CUDA graphs": capture(cases),
        "Added peak memory": memory([case for chosen in by_kind.values() for case in chosen]),
        "Processes": processes(cases),
        "Peers that could not run": "\n".join(sorted(reasons)),
        "Where we lose": losses(cases),
        "Targets": targets(cases, device, only_measured=True),
        "Targets for models of your own": targets(cases, OWN_MODELS, only_measured=True),
    }
    legend = (
        "A peer's time is a multiple of ours, and ¹ marks a single round. Spread is our interquartile range."
    )
    parts = (f"## {title}\n\n{text}" for title, text in sections.items() if text)
    return "\n\n".join(filter(None, [stand_ins(cases), legend, *parts]))
