"""A trained victim's weights, without a frozen backbone."""

from pathlib import Path

from torch import Tensor

from tva.storage.tensors import read_tensors, write_tensors
from tva.victims.base import Victim


def _get_trained_state(victim: Victim) -> dict[str, Tensor]:
    return {key: value for key, value in victim.state_dict().items() if not key.startswith("encoder.")}


def write_victim(victim: Victim, path: Path) -> None:
    write_tensors(path, _get_trained_state(victim))


def read_victim(victim: Victim, path: Path) -> None:
    victim.load_state_dict(read_tensors(path, _get_trained_state(victim), "a victim"), strict=False)
