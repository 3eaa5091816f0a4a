"""The metrics, alerts and Grafana's queries, against a real Prometheus."""

import json
import math
import re
from contextlib import suppress

from support import eventually
from support.programs import ROOT, output
from support.servers import free_port
from support.shop import CONFIG, shopping

MONITORING = ROOT / "deploy" / "monitoring"


def test_the_alerts_pass_their_unit_tests_and_each_has_one_and_a_runbook_entry():
    output("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    output("promtool", "check", "config", "deploy/compose/prometheus.yml")
    for alert in re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text()):
        assert f"alertname: {alert}\n" in (MONITORING / "alerts.test.yml").read_text()
        assert f"`{alert}`" in (ROOT / "docs" / "runbook.md").read_text()


def test_every_query_has_data_once_a_loaded_sidecar_is_scraped(cluster, start, daemon, tmp_path):
    sidecar, address = start(cluster, CONFIG), f"127.0.0.1:{free_port()}"
    metrics = sidecar.http("/metrics")
    output("promtool", "check", "metrics", text=metrics)
    for name in re.findall(r"forebay_\w+", (MONITORING / "alerts.yml").read_text()):
        assert f"# TYPE {name} " in metrics
    settings = (ROOT / "deploy" / "compose" / "prometheus.yml").read_text().replace("5s", "1s")
    settings = settings.replace("forebay:9380", sidecar.admin.removeprefix("http://"))
    (tmp_path / "prometheus.yml").write_text(settings.replace("../monitoring", str(MONITORING)))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    daemon("prometheus", *flags, f"--web.listen-address={address}")

    def has_data(query):
        for variable, value in {
            "$instance": ".*",
            "$__rate_interval": "5s",
            "$__range": "1m",
        }.items():
            query = query.replace(variable, value)
        with suppress(AssertionError):  # Prometheus is still starting
            found = output("promtool", "query", "instant", "-o", "json", f"http://{address}", query)
            return any(not math.isnan(float(each["value"][1])) for each in json.loads(found))

    panels = json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]
    with shopping(sidecar):
        eventually(lambda: has_data("rate(forebay_commands_total[5s]) > 0"), 60)
        for query in (target["expr"] for panel in panels for target in panel["targets"]):
            eventually(lambda query=query: has_data(query))
