"""Runs the programs in tests/clients, and other people's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / "tests" / "clients"
PYTHON = [sys.executable, "python_clients.py"]


def run(command, text=""):
    return subprocess.run(
        command, cwd=CLIENTS, input=text, capture_output=True, text=True, timeout=90
    )


def require(probe):
    if not shutil.which(probe[0]) or run(probe).returncode:
        problem = f"this program is not installed: `{' '.join(probe)}` fails"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


def node(package, program):
    require(["node", "-r", package, "-e", ""])
    return ["node", program]


def output(*command, text=None, **options):
    """For the tools that the deployment is checked with. They must succeed."""
    require(["which", str(command[0])])
    options = {"cwd": ROOT, "timeout": 600} | options
    result = subprocess.run(command, input=text, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
