"""Which of a node table's columns to read, by the user's options and else by an earlier reading."""

from dataclasses import dataclass

from ..names import listing
from ..options import Options
from ..table import Table

IGNORED = "ignored"
OVERRULES = {"numeric": "number", "categorical": "category", "text": "text", "ignore": IGNORED}


@dataclass(frozen=True)
class Request:
    name: str  # as the user or the earlier reading spelt it
    kind: str | None  # None is to be guessed
    may_be_plain: bool  # and so go in `x`, if it has a number in every cell


def requests(
    table: Table, special: dict[str, str | None], options: Options, has_features: bool
) -> dict[str, Request]:
    """By column. Separate features take the place of the columns that nobody names."""
    listed, found = options.get("columns"), dict[str, Request]()
    if listed is None and not has_features:
        free = (column for column in table.frame if column not in special.values())
        found = {column: Request(column, None, True) for column in free if not column.startswith("Unnamed: ")}
    kinds = None if "columns" in options.given else options.earlier.get("kinds")
    for name in dict.fromkeys(map(str, (*(listed or ()), *(kinds or ())))):
        if kinds is None or name in kinds:
            found[table.require("feature", name)] = Request(name, kinds and kinds[name], name in listed)
        elif column := table.find("feature", [name]):  # it is in `x`, but no model needs it
            found[column] = Request(name, options.earlier["left_out"].get(name, IGNORED), True)

    overruled = set[str]()
    for option, kind in OVERRULES.items():
        for column in {table.require(option, name): None for name in options.given.get(option, ())}:
            if column in overruled:
                raise table.error(f"column {column!r} is named by more than one of {listing(OVERRULES)}")
            overruled.add(column)
            found[column] = Request(found[column].name if column in found else column, kind, kind == "number")
    for role, own in special.items():
        if own in found:
            raise table.error(f"column {own!r} is the {role}, so it cannot be a feature")
    return found
