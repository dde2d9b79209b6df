"""Changing a stored document as another program might, with a checksum that agrees."""

import contextlib
import json

from graphuq.core.storage import Format


@contextlib.contextmanager
def resealed(path):
    document = json.loads(path.read_bytes())
    yield document
    del document["checksum"]
    path.write_text(json.dumps(Format("any", 0).seal(document)))  # its own format and version prevail
