"""Runs `forebay follow`, and the settings that it shares with the sidecars."""

from support import eventually
from support.sidecar import Sidecar

RULE = """
[[rule]]
prefix = "item:"
[rule.loader]
dsn = "{dsn}"
query = "SELECT name FROM items WHERE id = :id"
[rule.origin]
timeout = "15s"
[rule.known]
query = "SELECT id FROM items"
new_ids = "stream"
"""
FOLLOW = """
[follow]
dsn = "{dsn}"
repeat_after = "100ms"
[[follow.table]]
name = "shop.items"
keys = ["item:{{id}}", "by-name:{{name}}"]
"""
TABLE = "CREATE TABLE items (id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(40))"


class Follower(Sidecar):
    subcommand = ("follow",)
    ready_line = "/metrics"

    def __init__(self, upstream, database, more="", rule=RULE):
        super().__init__(upstream.url, (rule + FOLLOW).format(dsn=database.dsn) + more)

    def wait_until_leading(self, sweeps):
        eventually(lambda: self.metric("follow_leader") and self.metric("follow_sweeps") == sweeps)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        super().close()
