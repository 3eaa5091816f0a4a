"""Compiles the request path with mypyc. Without a C compiler, it is installed as source."""

import runpy
import sys
import tempfile
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE = Path("proxy/forebay")
REQUEST_PATH = {
    "resp": "buffer encoding replies requests",
    "commands": "blocking keys slots spec table",
    "sketches": "bloom frequency hotkeys recent",
    "cache": "admission jitter nulls rules store",
    "guards": "anomalies audit policy rate scopes standing",
    "insight": "big_keys prefixes shadow",
    "upstream": "batch context endpoint handshake lane link node queue redirects request route "
    "split topology",
    "coherence": "coherence fences fills keyspace sampling streaks tracker view",
    "rebuild": "companions leases miss rebuilds restraint second_delete shield",
    "server": "client connection delivery fallback forwarding gate local memory multi_read outbox "
    "own_links reads services session subscriptions transaction watch writes",
}


class BuildIfPossible(build_ext):
    def build_extensions(self):
        if not self.has_compiler():
            print(
                "forebay: no C compiler or Python headers; it will run interpreted", file=sys.stderr
            )
            self.extensions = []
            return
        super().build_extensions()
        native = runpy.run_path(str(PACKAGE / "native.py"))
        stamp = Path(self.build_lib, "forebay", native["STAMP_NAME"])
        stamp.write_text(native["source_digest"]())

    def has_compiler(self):
        # Probed apart, so that a real error in our own code still fails the build.
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <Python.h>\n")
            try:
                self.compiler.compile([str(probe)], output_dir=folder)
            except (CCompilerError, ExecError, PlatformError, OSError):
                return False
        return True


def extensions():
    if not {"bdist_wheel", "build", "build_ext"} & set(sys.argv):
        return []  # metadata, a source package, or an editable install, which runs the source
    modules = [
        str(PACKAGE / folder / f"{name}.py")
        for folder, names in REQUEST_PATH.items()
        for name in names.split()
    ]
    options = ["--config-file=", "--follow-imports=silent"]
    return mypycify([*options, *modules], group_name="forebay._compiled", debug_level="0")


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildIfPossible})
