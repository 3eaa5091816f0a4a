"""Reads the settings: flags win over variables, which win over the file."""

import logging
import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource, SettingsError

from forebay.config.settings import SECTIONS, Settings

log = logging.getLogger(__name__)

Layer = dict[str, Any]

_LISTS = ("rule", "follow.table")
# An empty variable counts as unset, which for these would open the door.
_SECRET_VARIABLES = ("AUTH__PASSWORD", "AUTH__PASSWORD_FILE", "ADMIN_TOKEN", "TLS__CA_FILE")


class ConfigError(Exception):
    """The message names where the setting came from, its key, and the fix."""


def load_settings(file: Path | None, flags: Layer) -> Settings:
    try:
        variables = EnvSettingsSource(Settings)()
    except SettingsError:
        raise ConfigError(
            "a variable for a whole table, such as FOREBAY_CACHE, takes JSON; "
            "for one key, write FOREBAY_CACHE__MAX_AGE"
        ) from None
    _check_variables()
    layers = {str(file): read_file(file), "variable": variables, "flag": flags}
    merged: Layer = {}
    for layer in layers.values():
        if layer.get("upstream") and layer.get("embedded") is True:
            raise ConfigError("`upstream` and `embedded` exclude each other: give one")
        if layer.get("embedded") in (True, "1", "true"):
            merged.pop("upstream", None)
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both_tables else value
    try:
        return Settings.model_validate(merged)
    except ValidationError as error:
        problems = [_explain(problem, layers, file) for problem in error.errors()]
        raise ConfigError("\n".join(problems)) from None


def _check_variables() -> None:
    # A misspelt one is not an error, since Kubernetes sets FOREBAY_PORT and more for a Service.
    nested = [f"{name}__{key}" for name, table in SECTIONS.items() for key in table.model_fields]
    known = [name.upper() for name in ("config", *Settings.model_fields, *nested)]
    for variable in os.environ:
        name = variable.removeprefix("FOREBAY_")
        if name in _SECRET_VARIABLES and name != variable and not os.environ[variable]:
            raise ConfigError(f"{variable}: it is empty; give a secret, or unset it")
        # Within a table, an unknown key is an error.
        if name != variable and name not in known and name.split("__")[0].lower() not in SECTIONS:
            for nearest in get_close_matches(name, known, n=1, cutoff=0.8):
                log.warning("%s is ignored; did you mean FOREBAY_%s?", variable, nearest)


def read_file(file: Path | None) -> Layer:
    if file is None:
        return {}
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: it is not UTF-8; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file}: it is not valid TOML: {error}") from None


def _explain(problem: ErrorDetails, layers: dict[str, Layer], file: Path | None) -> str:
    path = problem["loc"]
    message = problem["msg"].removeprefix("Value error, ")
    if not path:
        return f"{file}: {message}" if file else message
    table = ".".join(step for step in path if isinstance(step, str))
    if problem["type"] == "extra_forbidden":
        message = "unknown key; " + _suggest(
            str(path[-1]), ".".join(s for s in path[:-1] if isinstance(s, str))
        )
    elif problem["type"] == "missing":
        message = "it is missing; add it"
    elif problem["type"] == "model_type" and table in SECTIONS and table not in _LISTS:
        message = f"it is a table; write its keys under [{table}], with single brackets"
    elif table in _LISTS and problem["type"] == "list_type":
        message = f"write each one under [[{table}]], with double brackets"
    return f"{_origin(path, layers)}: {message}"


def _suggest(key: str, section: str) -> str:
    keys = {"": Settings.model_fields} | {name: t.model_fields for name, t in SECTIONS.items()}
    homes = [name for name, known in keys.items() if key in known]
    if homes and not get_close_matches(key, keys[section], n=1, cutoff=0.8):
        places = {"": "above the first table"} | {n: f"under [[{n}]]" for n in _LISTS}
        return "it belongs " + " or ".join(places.get(name, f"under [{name}]") for name in homes)
    nearest = get_close_matches(key.lower(), keys[section], n=1)
    if nearest:
        return f"did you mean `{nearest[0]}`?"
    return f"the keys here are {', '.join(keys[section])}"


def _origin(path: tuple[int | str, ...], layers: dict[str, Layer]) -> str:
    def sets_it(layer: Layer) -> bool:
        value = layer.get(str(path[0]))
        nested = isinstance(value, dict) and len(path) > 1
        return path[1] in layer[str(path[0])] if nested else value is not None

    source = next((name for name, layer in reversed(layers.items()) if sets_it(layer)), "settings")
    if source == "flag":
        return "--" + str(path[0]).replace("_", "-")
    if source == "variable":
        return "FOREBAY_" + "__".join(map(str, path)).upper()
    steps = [f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in path]
    return f"{source}: {''.join(steps).lstrip('.')}"
