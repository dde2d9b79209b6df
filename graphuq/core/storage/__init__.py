"""The one way to store things. docs/storage.md says what it guarantees."""

from .checksums import CheckedFile, Checksums
from .drafts import check_parents, check_replaceable, naming, real_path, replacing
from .folders import FolderFormat, Stored
from .formats import Format
