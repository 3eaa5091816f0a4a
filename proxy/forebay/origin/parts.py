"""What the shields of all rules work with."""

from dataclasses import dataclass

from forebay.coherence.coherence import Coherence
from forebay.rebuild.rebuilds import Rebuilds
from forebay.sketches.hotkeys import HotKeyDetector


@dataclass
class Parts:
    coherence: Coherence
    rebuilds: Rebuilds
    detector: HotKeyDetector
