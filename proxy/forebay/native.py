"""Keeps compiled modules from shadowing source that has changed since the build."""

import hashlib
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

PACKAGE = Path(__file__).parent
STAMP_NAME = "compiled-from.sha256"


def source_digest() -> str:
    # All of the source counts, because mypyc inlines constants across modules.
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def ignore_stale_modules() -> None:
    stamp = PACKAGE / STAMP_NAME
    if stamp.exists() and stamp.read_text() == source_digest():
        return
    for marker in PACKAGE.rglob("__init__.py"):
        folder = str(marker.parent)
        sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))


def is_compiled() -> bool:
    from forebay.server import session

    return not session.__file__.endswith(".py")
