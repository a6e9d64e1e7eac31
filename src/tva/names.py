"""Names that have a fixed meaning in configs and results."""

import re

CLEAN = "clean"
"""The attack of unperturbed video."""
NOISE = "noise"
"""The attack that serves as the control."""
WHITE_BOX = "white-box"
"""The attack on a victim's own logits, which is a different threat from all transfer attacks."""
BLANK = "blank"
"""The control for questions: uniform grey video, which shows what is answered without looking."""
UNDEFENDED = "none"
"""The defence of a victim that reads its input as it is."""
AVERAGE = "average"
"""The victim of a row that averages over victims."""


def format_sweep_name(attack: str, setting: str, value: int) -> str:
    return f"{attack}@{setting}={value}"


def split_sweep_name(name: str) -> tuple[str, str]:
    """Return the attack, and the point of a sweep that follows it in the name, such as `@epsilon=4`, if any."""
    attack = re.sub(r"@(epsilon|steps)=\d+$", "", name)
    return attack, name.removeprefix(attack)
