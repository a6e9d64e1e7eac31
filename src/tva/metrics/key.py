"""The key that identifies one measurement on a data set."""

from typing import NamedTuple

from tva.names import UNDEFENDED


class Key(NamedTuple):
    attack: str
    seed: int | None
    victim: str
    metric: str
    task: str = ""
    """The benchmark's task that the questions belong to; empty for a score of the whole data set."""
    versus: str = ""
    defence: str = UNDEFENDED
    """The input defence, or the attack detector."""
    length: int | None = None
    injected: float | None = None
    nuisance: str = ""
    false_alarm_rate: float | None = None
