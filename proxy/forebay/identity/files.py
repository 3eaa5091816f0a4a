"""A value made from files, which is made again when they change."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from forebay.config.source import stamp_of

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")


class FileError(Exception):
    """The message names the settings and their files, and never what is in them."""


class Watched(Generic[_Value]):
    """Looks at the files on every use. While they are unusable, the last good value stays."""

    def __init__(self, files: dict[str, Path | None], load: Callable[[], _Value]) -> None:
        self._paths = [path for path in files.values() if path is not None]
        self._name = ", ".join(f"{key} ({path})" for key, path in files.items() if path)
        self._load = load
        self._stamps = [stamp_of(path) for path in self._paths]
        self._value = self._try_load()

    def current(self) -> _Value:
        stamps = [stamp_of(path) for path in self._paths]
        if stamps != self._stamps:
            self._stamps = stamps
            try:
                self._value = self._try_load()
                log.info("read %s again", self._name)
            except FileError as error:
                log.warning("%s; what was read before stays in use", error)
        return self._value

    def _try_load(self) -> _Value:
        try:
            return self._load()
        except UnicodeDecodeError:
            raise FileError(f"{self._name}: it is not UTF-8; save it in that encoding") from None
        except (OSError, ValueError) as error:
            raise FileError(f"{self._name}: {error}") from None


def read_lines(path: Path) -> list[bytes]:
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n")]
    if not any(lines):
        raise ValueError("it is empty")
    return [line.encode() for line in lines if line]


def read_line(path: Path) -> bytes:
    first, *others = read_lines(path)
    if others:
        raise ValueError("it has several lines; keep one")
    return first
