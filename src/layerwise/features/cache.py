"""Views kept on disk, so that a command on the same rows need not compute them again."""

import contextlib
import functools
import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerwise import records, storage
from layerwise.errors import ModelFileError

_SUFFIX = ".view"
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class DiskCache:
    """A file an entry. One that is damaged, or cannot be read or written, is merely a miss."""

    folder: Path
    most_bytes: int = 2 * 10**9

    def get(self, key: str) -> Any:
        try:
            path = self._path(key)
            value = records.unpack(*storage.read(path))
            os.utime(path)  # The least recently used goes first.
        except (OSError, ModelFileError):
            return None
        return value

    def put(self, key: str, value: Any) -> None:
        arrays: storage.Arrays = {}
        record = records.pack(value, arrays)
        if sum(array.nbytes for array in arrays.values()) > self.most_bytes / 4:
            return
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.chmod(0o700)  # Features can give their rows away.
            storage.write(self._path(key), record, arrays)
            self._trim()

    def entries(self) -> list[Path]:
        """With any that a killed process left half-written."""
        return [*self.folder.glob(f"*{_SUFFIX}"), *self.folder.glob(f".*{_SUFFIX}.*.partial")]

    def _trim(self) -> None:
        total = 0
        found = {path: path.stat() for path in self.entries()}
        for path, status in sorted(found.items(), key=lambda item: -item[1].st_mtime):
            is_abandoned = (
                path.suffix != _SUFFIX and time.time() - status.st_mtime > _ABANDONED_SECONDS
            )
            if is_abandoned or total + status.st_size > self.most_bytes:
                path.unlink(missing_ok=True)
            else:
                total += status.st_size

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(_code_digest() + key.encode()).hexdigest() + _SUFFIX)


@functools.cache
def _code_digest() -> bytes:
    """It tells apart even two installs from git that have one version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()
