"""A checkpoint that does not fit is rejected."""

import json
from fractions import Fraction

import opentad_reference as reference
import pytest
import torch

from tva.errors import TvaError
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.kinds import tridet

CLASSIFIER = "rpn_head.cls_head.weight"


@pytest.fixture
def victim():
    return tridet.build(ActionDetectorConfig(kind="tridet", backbone="videomae"), 20, 96, None)


@pytest.fixture
def spec(shared):
    return json.loads((shared / "reference" / "opentad" / "tridet.json").read_text())


@pytest.fixture
def state(spec):
    return reference.generate_weights(spec["seed"], spec["state_dict_e2e"])


@pytest.mark.opentad
@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda state: state.pop(CLASSIFIER), "1 missing_keys.*classifier"),
        (lambda state: state.update({"projection.stem.0.mamba_block.D": torch.ones(1)}), "unexpected.*mamba_block"),
        (lambda state: state.update({CLASSIFIER: state[CLASSIFIER].mT}), r"shape \[20, 3, 512\], not \[20, 512, 3\]"),
        (lambda state: state.pop(f"{reference.BACKBONE}blocks.1.attn.q_bias"), "the encoder.*missing.*query.bias"),
        (lambda state: None, "trained on another backbone"),
    ],
)
def test_mismatched_checkpoint_is_rejected(victim, spec, state, modify, message, tmp_path):
    modify(state)
    path = reference.save_checkpoint(tmp_path / "tridet.pth", state)
    with pytest.raises(TvaError, match=message):
        victim.load_checkpoint(path, lambda: reference.build_videomae(spec["e2e_overrides"]))


@pytest.mark.opentad
@pytest.mark.parametrize("names", [["state_dict_ema", "state_dict"], ["state_dict"]])
def test_the_moving_average_is_preferred_to_the_trained_weights(victim, state, names, tmp_path):
    state = {key: value for key, value in state.items() if not key.startswith("backbone.")}
    content = {name: state | {CLASSIFIER: state[CLASSIFIER] + rank} for rank, name in enumerate(names)}
    torch.save(content, tmp_path / "tridet.pth")
    victim.load_checkpoint(tmp_path / "tridet.pth")
    assert victim.network.head.classifier.output.weight.equal(state[CLASSIFIER])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read"),
        (lambda path: path.write_bytes(b""), "cannot read"),
        (lambda path: path.write_bytes(b"<html>Quota exceeded</html>"), "plain tensors"),
        (lambda path: torch.save({"state_dict": Fraction(1, 2)}, path), "plain tensors"),
        (lambda path: torch.save({"model": {}}, path), "not an OpenTAD checkpoint"),
        (lambda path: torch.save(torch.ones(2), path), "not an OpenTAD checkpoint"),
    ],
)
def test_unreadable_or_unsafe_file_is_rejected(victim, write, message, tmp_path):
    write(tmp_path / "file.pth")
    with pytest.raises(TvaError, match=message):
        victim.load_checkpoint(tmp_path / "file.pth")
