"""Logs are text on a terminal, and one JSON object a line anywhere else."""

import json
import logging
import sys
from datetime import UTC, datetime


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.name == "forebay.start":
            return record.message
        facts = getattr(record, "facts", None)
        return super().formatMessage(record) + (f" {json.dumps(facts)}" if facts else "")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging() -> None:
    handler = logging.StreamHandler()
    is_terminal = sys.stderr.isatty()
    handler.setFormatter(_Text("%(asctime)s %(levelname)s %(message)s") if is_terminal else _Json())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
