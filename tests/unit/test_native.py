import os
import shutil
import subprocess
import sys

import pytest

from forebay.native import PACKAGE, is_compiled

REPORT = (
    "from forebay.native import is_compiled; from forebay.sketches import hotkeys;"
    "print(is_compiled(), hotkeys.LIST_SIZE)"
)


def test_the_form_under_test_is_the_one_that_was_asked_for():
    asked = os.environ.get("EXPECT_FORM")
    if asked is None:
        pytest.skip("make test sets EXPECT_FORM")
    assert is_compiled() == (asked == "compiled")


def test_a_compiled_module_does_not_shadow_an_edit(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "forebay")

    def report():
        return subprocess.check_output([sys.executable, "-c", REPORT], cwd=tmp_path, text=True)

    assert report() == f"{is_compiled()} 32\n"
    source = copy / "sketches" / "hotkeys.py"
    source.write_text(source.read_text().replace("LIST_SIZE: Final = 32", "LIST_SIZE: Final = 7"))
    assert report() == "False 7\n"
