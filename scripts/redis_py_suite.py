"""Runs redis-py's own tests directly and through Forebay, and compares the results.

    .venv/bin/python scripts/redis_py_suite.py [--protocol 2|3] [--work DIR]

The suite comes from the source package of the installed redis-py, and is unpacked outside the
repository. Exits with 1 if a test passes only directly and docs/compatibility.md does not list it.
"""

import argparse
import re
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path
from xml.etree import ElementTree

import redis

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.servers import Standalone  # noqa: E402
from support.sidecar import Sidecar  # noqa: E402

NEEDS = ["pytest", "pytest-asyncio", "pytest-timeout", "hiredis", "numpy", "packaging", "ujson"]
NEEDS += ["xxhash", "redis-entraid", "pyjwt", "pybreaker", "aiohttp", "opentelemetry-sdk"]
# These need other servers than the one under test, or none at all.
OTHER_SETUPS = "not (onlycluster or redismod or ssl or replica or cp_integration)"
OTHER_FILES = "scenario multidb observability maint_notifications test_auth http sentinel ssl"


def prepare(work):
    python, source = work / "venv/bin/python", work / f"redis-{redis.__version__}"
    if not source.exists():
        venv.create(work / "venv", with_pip=True)
        pip = [python, "-m", "pip", "--quiet"]
        package = f"redis=={redis.__version__}"
        subprocess.run([*pip, "install", package, *NEEDS], check=True)
        download = ["download", "--no-deps", "--no-binary", "redis", "--dest", work, package]
        subprocess.run([*pip, *download], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(work, filter="data")
    return python, source


def passing(python, source, port, protocol, name):
    report = source.parent / f"{name}.xml"
    arguments = [f"--redis-url=redis://localhost:{port}/0", f"--protocol={protocol}"]
    arguments += [f"--redis-mod-url=redis://localhost:{port}/0", f"--junitxml={report}"]
    arguments += [f"--ignore-glob=*/*{word}*" for word in OTHER_FILES.split()]
    arguments += ["-m", OTHER_SETUPS, "--continue-on-collection-errors", "--tb=short", "tests"]
    with report.with_suffix(".log").open("w") as log:
        subprocess.run([python, "-m", "pytest", *arguments], cwd=source, stdout=log, stderr=log)
    cases = ElementTree.parse(report).iter("testcase")
    return {
        f"{case.get('classname')}.{case.get('name')}"
        for case in cases
        if not any(child.tag in ("failure", "error", "skipped") for child in case)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--protocol", choices="23", default="3")
    parser.add_argument("--work", type=Path, help="where the suite and its logs are kept")
    options = parser.parse_args()
    work = (options.work or Path(tempfile.mkdtemp(prefix="redis-py-suite-"))).resolve()
    python, source = prepare(work)
    with Standalone() as upstream:
        direct = passing(python, source, upstream.server.port, options.protocol, "direct")
    with Standalone() as upstream, Sidecar(upstream.url) as sidecar:
        proxied = passing(python, source, sidecar.port, options.protocol, "proxied")
    lost = sorted(direct - proxied)
    listed = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/compatibility.md").read_text()))
    unlisted = [name for name in lost if name.partition("[")[0].rpartition(".")[2] not in listed]
    print(*(f"{'NEW   ' if name in unlisted else 'listed'} {name}" for name in lost), sep="\n")
    print(f"{len(direct)} pass directly, and {len(lost)} of them do not through Forebay")
    print(f"logs are in {work}")
    sys.exit(1 if unlisted or not direct or len(lost) >= 0.02 * len(direct) else 0)


if __name__ == "__main__":
    main()
