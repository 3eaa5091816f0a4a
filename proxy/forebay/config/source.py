"""Where the settings come from, so that they can be read again."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from forebay.config.loading import ConfigError, Layer, load_settings, read_file
from forebay.config.settings import Settings

log = logging.getLogger(__name__)


def stamp_of(path: Path | None) -> tuple[int, ...] | None:
    with suppress(OSError):
        if path is not None:
            status = path.stat()  # follows links, which is how Kubernetes swaps a mounted file
            return status.st_ino, status.st_size, status.st_ctime_ns
    return None


class SettingsSource:
    def __init__(self, file: Path | None, flags: Layer) -> None:
        self._file = file
        self._flags = flags
        self._seen = self._loaded = stamp_of(file)
        self.first = load_settings(file, flags)

    def has_changed(self) -> bool:
        """Only once the file has stopped changing, since half of one can be valid too."""
        before, self._seen = self._seen, stamp_of(self._file)
        return before == self._seen != self._loaded

    def reload(self) -> Settings:
        self._loaded = stamp_of(self._file)
        written = read_file(self._file)
        if self._file and not written:
            raise ConfigError(f'{self._file}: it is empty; for no rules, write mode = "on"')
        for key in written.keys() & {"mode", "rule", "cache_prefix"}:
            if key in self._flags or os.environ.get(f"FOREBAY_{key.upper()}"):
                log.warning("`%s` in the file is ignored, since a flag or variable sets it", key)
        return load_settings(self._file, self._flags)
