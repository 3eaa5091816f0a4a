"""The reference pages are checked against the code."""

import json
import re
from pathlib import Path

from forebay.commands.exceptions import REFUSED
from forebay.config.settings import SECTIONS, Settings

ROOT = Path(__file__).parents[2]


def test_every_setting_is_documented_with_its_default():
    page = (ROOT / "docs" / "configuration.md").read_text()
    for section, model in {"Top level": Settings, **SECTIONS}.items():
        table = re.search(rf"^## [`\[]*{section}[\]`]*$(.*?)^## ", page, re.M | re.S)[1]
        for name, field in model.model_fields.items():
            if name not in SECTIONS and f"{section}.{name}" not in SECTIONS:
                shown = field.default != "" and isinstance(field.default, str | int)
                default = f" `{json.dumps(field.default)}`" if shown else ""
                assert f"| `{name}` |{default}" in table


def test_every_metric_is_documented(standalone, start):
    names = re.findall(
        r"^# TYPE forebay_(?!process_)(\w+)", start(standalone).http("/metrics"), re.M
    )
    page = (ROOT / "docs" / "metrics.md").read_text()
    assert sorted(names) == sorted(re.findall(r"^\| `(\w+)` \| (?:counter|gauge|hist)", page, re.M))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page.name} links to {file}#{anchor}"


def test_the_refused_commands_are_documented():
    page = (ROOT / "docs" / "commands.md").read_text()
    for name in REFUSED:
        assert name.decode().replace("|", " ").upper() in page
