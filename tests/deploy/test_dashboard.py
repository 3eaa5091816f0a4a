"""The live dashboard, in headless Chromium."""

import html
import re

from support import eventually
from support.programs import output
from support.shop import CONFIG, shopping

CHROMIUM = """chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run
--disable-background-networking --disable-component-update --disable-sync --no-proxy-server
--virtual-time-budget=2500""".split()


def render(sidecar, folder):
    return output(*CHROMIUM, f"--user-data-dir={folder}", "--dump-dom", sidecar.admin)


def text_of(page, name):
    inside = re.search(rf'<(\w+) id="{name}".*?>(.*?)</\1>', page, re.S)[2]
    return html.unescape(re.sub("<.*?>", "|", inside))


def test_it_shows_the_traffic_and_keys_stay_text(cluster, start, tmp_path):
    sidecar, hostile = (
        start(cluster, CONFIG),
        b"<img src=x onerror=alert(1)>\xff\x1b[2J\xe2\x80\xae",
    )
    with shopping(sidecar, [hostile]):
        eventually(
            lambda: sidecar.status()["answered"]["filter"] and sidecar.status()["names"]["hot"]
        )
        page = render(sidecar, tmp_path)
    assert "<img" not in page
    shown = r"<img src=x onerror=alert(1)>\xff\x1b[2J\u202e"
    assert shown in text_of(page, "hot")
    assert re.search(rf"catalog:index\|+879 KiB.*{re.escape(shown)}", text_of(page, "big"))
    assert "price:" in text_of(page, "prefixes")
    assert re.search(r"search:\|+observe.*would have saved", text_of(page, "rules"))
    assert text_of(page, "nodes").count("|up|") == 3
    assert re.search(r"Local cache: [1-9].*Filter: [1-9].*Redis: [1-9]", text_of(page, "legend"))
    assert re.fullmatch(r"[1-9]\d%", text_of(page, "load"))
    assert page.count("<polygon") == 5
    assert text_of(page, "troubles") == ""
    assert "//" not in "".join(re.findall(r'(?:src|href)="(.*?)"', page))


def test_it_says_what_is_wrong_and_what_is_hidden(standalone, start, tmp_path):
    sidecar = start(standalone, 'admin_token = "token"')
    sidecar.reconfigure('mdoe = "off"')
    page = render(sidecar, tmp_path)
    assert "did you mean `mode`" in text_of(page, "troubles")
    assert "Hidden" in text_of(page, "hot")
    assert '<form id="unlock" class="wide">' in page
