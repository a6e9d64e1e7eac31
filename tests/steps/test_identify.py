"""A custom encoder is identified by all of its weights, wherever it holds them."""

import json
import os
import subprocess
import sys

from project import ROOT
from tickets import write_ticket

MODULE = """
import os, torch
from toy_encoder import Toy
class Scaled(Toy):
    def __init__(self, size):
        super().__init__(size)
        self.gains = [{}]
    def finish(self, hidden):
        return hidden * self.gains[0]
"""


def run_identify(directory, expression, gain=""):
    (directory / "custom.py").write_text(MODULE.format(expression))
    write_ticket(directory / "t.json", {"encoder": {"model": "custom:Scaled"}})
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support"), "GAIN": gain}
    command = [sys.executable, "-m", "tva.steps.identify", "t.json"]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else json.loads((directory / "weights.json").read_text())["sha256"]


def test_tensors_outside_the_state_dict_count(tmp_path):
    checksums = [run_identify(tmp_path, "torch.tensor(float(os.environ['GAIN']))", gain) for gain in "121"]
    assert checksums[0] == checksums[2] != checksums[1]


def test_unseeded_tensors_outside_the_state_dict_are_an_error(tmp_path):
    assert "different weights on each call" in run_identify(tmp_path, "torch.tensor(list(os.urandom(16)))")
