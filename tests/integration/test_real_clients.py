"""Real programs do real work through Forebay, on default settings."""

import pytest

from support.programs import PYTHON, require, run

pytestmark = pytest.mark.slow

NODE = ["node", "node_clients.js"]
# The command, and a probe that fails where the client is not installed.
PROGRAMS = {
    "redis-py": ([*PYTHON, "redis_py"], None),
    "redis-py asyncio": ([*PYTHON, "redis_py_asyncio"], None),
    "redis-py RedisCluster": ([*PYTHON, "redis_py_cluster"], None),
    "Django": ([*PYTHON, "django_cache"], None),
    "Celery": ([*PYTHON, "celery"], None),
    "RQ": ([*PYTHON, "rq"], None),
    "ioredis": ([*NODE, "ioredis"], ["node", "-r", "ioredis", "-e", ""]),
    "ioredis Cluster": ([*NODE, "ioredis-cluster"], ["node", "-r", "ioredis", "-e", ""]),
    "node-redis": ([*NODE, "node-redis"], ["node", "-r", "redis", "-e", ""]),
    "BullMQ": ([*NODE, "bullmq"], ["node", "-r", "bullmq", "-e", ""]),
    "phpredis": (["php", "phpredis.php"], ["php", "--re", "redis"]),
    "redis-rb": (["ruby", "redis_rb.rb"], ["ruby", "-rredis", "-e", ""]),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "cluster") for name in PROGRAMS]
    + [(name, "standalone") for name in PROGRAMS if "Cluster" not in name],
)
def test_a_program_works(request, start, name, kind):
    upstream = request.getfixturevalue(kind)
    command, probe = PROGRAMS[name]
    if probe:
        require(probe)
    # Django's set_many is a transaction across slots, which is split only under a rule.
    needs_rule = name == "Django" and upstream.clustered
    sidecar = start(upstream, '[[rule]]\nprefix = ":1:"' if needs_rule else "")
    result = run([*command, str(sidecar.port), *(["{queue}"] if upstream.clustered else [])])
    assert result.stdout.endswith("done\n"), result.stderr


def test_redis_cli_works(upstream, start):
    require(["redis-cli", "--version"])
    cli = ["redis-cli", "-p", str(start(upstream).port)]
    bulk_load = "".join(f"SET k{number} {number}\r\n" for number in range(5000))
    assert "errors: 0, replies: 5000" in run([*cli, "--pipe"], bulk_load).stdout
    assert len(run([*cli, "--scan"]).stdout.split()) == 5000
    assert "5000 strings" in run([*cli, "--bigkeys"]).stdout
    session = "MULTI\nINCR k7\nEXEC\nMGET k1 k2\n"
    assert run([*cli, "-3", "-c"], session).stdout.split() == ["OK", "QUEUED", "8", "1", "2"]
