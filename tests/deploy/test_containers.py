"""What can be checked of the image and the Compose file without a container engine."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import eventually
from support.programs import ROOT, output
from support.servers import Server, free_port
from support.sidecar import Sidecar
from support.wire import OK


@pytest.mark.timeout(900)
def test_the_dockerfiles_steps_build_a_sidecar_that_writes_no_file(standalone, keep, tmp_path):
    """Its folders are moved into a scratch one, and the host stands in for the base image."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<=[ =(])/(?=src|opt)", f"{tmp_path}/", text)
    included = (ROOT / ".dockerignore").read_text().split()
    for step, rest in re.findall(r"^(COPY|RUN) (?!--from|apt-get)(.*)", text, re.M):
        if step == "RUN":
            output("sh", "-c", rest, cwd=tmp_path)
            continue
        *sources, target = rest.split()
        Path(target).mkdir(parents=True, exist_ok=True)
        for source in sources:
            assert f"!{source}" in included
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, target, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / source, target)
    shutil.rmtree(tmp_path / "src")  # the last stage has only what it copies
    image, program = tmp_path / "opt", tmp_path / "opt/forebay/bin/forebay"
    output(program.with_name("python"), "-c", "import forebay.identity.tokens")
    files = set(image.rglob("*"))
    variables = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": "", "HOME": str(image)}
    sidecar = keep(Sidecar(standalone.url, variables=variables, program=[program]))
    assert "request path compiled" in sidecar.log()
    assert sidecar.wire().call("SET k 1") == OK
    assert sidecar.http("/readyz").startswith("ready")
    assert set(image.rglob("*")) == files


def test_the_compose_files_cluster_and_settings_work(keep):
    services = json.loads(output("docker-compose", "config", "--format", "json"))["services"]
    for service in services.values():
        mounts = [each["source"] for each in service["volumes"] if each["type"] == "bind"]
        assert all(Path(source).exists() for source in mounts)
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
    nodes = [service for name, service in services.items() if name.startswith("redis-")]
    addresses = [node["networks"]["default"]["ipv4_address"] + ":6379" for node in nodes]
    assert addresses == services["create-cluster"]["command"]

    servers = [keep(Server(*n["command"][1:], "--cluster-port", str(free_port()))) for n in nodes]
    for _ in range(2):  # as on a second `up`
        output(ROOT / "deploy/compose/create-cluster.sh", *(f"127.0.0.1:{s.port}" for s in servers))
    assert servers[0].client.info("persistence")["aof_enabled"] == 1
    eventually(lambda: sum(server.is_primary() for server in servers) == 3)
    variables = services["forebay"]["environment"]
    for number, server in enumerate(servers, start=1):
        seeds = variables["FOREBAY_UPSTREAM"].replace(f"redis://redis-{number}", server.url)
        variables["FOREBAY_UPSTREAM"] = seeds
    sidecar = keep(Sidecar(None, (ROOT / "config.example.toml").read_text(), variables=variables))
    eventually(lambda: sidecar.wire().call("MSET a 1 b 2 c 3") == OK)
