"""What the user asked of a reading, over what an earlier reading did."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Options:
    given: Mapping[str, Any]  # none of its values is None
    earlier: Mapping[str, Any]
    needs_labels: bool
    seed: int | None

    def get(self, option: str) -> Any:
        return self.given.get(option, self.earlier.get(option))
