"""Runs the programs in tests/clients."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLIENTS = Path(__file__).parents[1] / "clients"
PYTHON = [sys.executable, "python_clients.py"]


def run(command, text=""):
    return subprocess.run(
        command, cwd=CLIENTS, input=text, capture_output=True, text=True, timeout=90
    )


def require(probe):
    if not shutil.which(probe[0]) or run(probe).returncode:
        problem = f"this client is not installed: `{' '.join(probe)}` fails"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


def node(package, program):
    require(["node", "-r", package, "-e", ""])
    return ["node", program]
