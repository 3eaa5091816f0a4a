"""Where the request path hands over to what a rule has between it and its origin."""

from typing import Final

from mypy_extensions import mypyc_attr

from forebay.coherence.view import View
from forebay.rebuild import miss as outcomes
from forebay.rebuild.miss import Miss


@mypyc_attr(allow_interpreted_subclasses=True)
class Shield:
    """This one does nothing, and stands in for that of a rule which a reload has removed."""

    def load(self, read: Miss) -> None:
        read.conclude(outcomes.UNPROTECTED, None)

    def pace(self, read: Miss) -> None:
        read.finish(read.nil)

    def turned_hot(self, key: bytes, view: View) -> None:
        pass

    def was_set(self, key: bytes) -> None:
        """A write of a real value is being sent."""

    def keep_at_primary(self, key: bytes) -> None:
        """Its replicas and copies may lack a write that was just answered."""

    def written(self, key: bytes, view: View) -> None:
        """Any write is done."""

    def is_unknown(self, key: bytes, view: View, now: float) -> bool:
        return False

    def spread(self, read: Miss, now: float) -> bool:
        """Returns whether it has sent the read somewhere else than its primary."""
        return False


NO_SHIELD: Final = Shield()
