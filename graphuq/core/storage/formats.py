"""A JSON document that says what it is, in which version, and carries a checksum of itself.

The checksum is of the values and not of their spelling, so line ends and indentation may change.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_UNSEALED = 1  # the one version that has no checksum


@dataclass(frozen=True)
class Format:
    noun: str
    version: int  # the one that is written. All earlier ones are read
    was_unnamed: bool = False  # its version 1 says only `"format": 1`

    @property
    def name(self) -> str:
        return f"graphuq-{self.noun.replace(' ', '-')}"

    def seal(self, contents: Mapping[str, Any]) -> dict[str, Any]:
        """The document for these contents."""
        head = {"format": self.name, "version": self.version}
        as_read = json.loads(json.dumps({**head, **contents}))  # where a key that was a number is text
        return {**head, "checksum": _checksum(as_read), **contents}

    def parse(self, text: bytes, path: Path) -> dict[str, Any]:
        """The checked document in the text of the file `path`."""
        try:
            return self.check(json.loads(text), path)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    def check(self, document: Any, path: Path) -> dict[str, Any]:
        if self.was_unnamed and isinstance(document, dict) and document.get("format") == _UNSEALED:
            document = document | {"format": self.name, "version": _UNSEALED}
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise ValueError(f"{path} does not describe a graphuq {self.noun}, or is damaged")
        if type(version := document.get("version")) is not int or version < 1:
            raise ValueError(f"{path} is damaged: its format version is {version!r}")
        if version > self.version:
            raise ValueError(
                f"{path} has format version {version}, but this graphuq reads up to version {self.version}: "
                "upgrade graphuq"
            )
        # Any checksum counts, or damage to the version would turn the check off.
        is_sealed = version != _UNSEALED or "checksum" in document
        if is_sealed and document.get("checksum") != _checksum(document):
            raise ValueError(f"{path} is damaged or was edited: its contents do not match their checksum")
        return document


def _checksum(document: Mapping[str, Any]) -> str:
    contents = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
