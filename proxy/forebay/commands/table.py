"""Looks commands up by name."""

from typing import Final, final

from mypy_extensions import i64

from forebay.commands.spec import NO_EFFECT, Spec

# Redis will refuse it, so it is forwarded for the sake of Redis's own words.
INVALID: Final = Spec(b"", -1, NO_EFFECT)


@final
class CommandTable:
    def __init__(self, specs: list[Spec], unknown: Spec, is_described: bool) -> None:
        self._names = {spec.name for spec in specs}
        self._specs = {spec.name: spec for spec in specs if b"|" not in spec.name}
        self._specs.update({name.upper(): spec for name, spec in self._specs.items()})
        self.is_described = is_described  # by the server, so it has no other commands
        self.unknown = unknown
        self._last_name, self._last_spec = b"", unknown

    def find(self, name: bytes, first: bytes, count: i64) -> Spec:
        spec = self._last_spec
        if name is not self._last_name:
            spec = self._specs.get(name) or self._specs.get(name.lower(), self.unknown)
            if spec is not self.unknown:
                self._last_name, self._last_spec = name, spec
        if spec.subcommands is not None and count > 1:
            subcommand = spec.subcommands.get(first.lower())
            if subcommand is None:
                subcommand = spec.subcommands.get(b"*", INVALID)
            spec = subcommand
        return spec if spec.accepts(count) else INVALID

    def knows(self, name: bytes) -> bool:
        return name.lower() in self._names
