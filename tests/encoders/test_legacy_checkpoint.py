import pickle
from fractions import Fraction

import pytest
import torch

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.legacy_checkpoint import STORAGE_DTYPES
from tva.errors import TvaError


def save_legacy(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_tensors_equal_those_that_were_saved(tmp_path):
    matrix = torch.arange(24.0).view(4, 6)
    state = torch.nn.BatchNorm1d(3).state_dict() | {name: matrix.to(dtype) for name, dtype in STORAGE_DTYPES.items()}
    state |= {"view": matrix[1:, ::2].T, "parameter": torch.nn.Parameter(matrix + 1), "empty": torch.empty(0, 3)}
    checkpoint = Checkpoint(save_legacy({"model": state, "epoch": 3}, tmp_path / "model.pth"))
    torch.testing.assert_close(checkpoint.tensors, dict(state), atol=0, rtol=0)


def test_gpu_checkpoint_loads_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = save_legacy({"weight": torch.arange(3.0)}, tmp_path / "model.pth")
    assert b"cuda:3" in path.read_bytes()
    assert Checkpoint(path)["weight"].tolist() == [0, 1, 2]


def test_other_classes_are_rejected(tmp_path):
    with pytest.raises(TvaError, match=r"more than tensors \(fractions.Fraction\)"):
        Checkpoint(save_legacy({"weight": Fraction(1, 2)}, tmp_path / "model.pth"))


def test_truncation_at_any_offset_is_an_error(tmp_path):
    path = save_legacy({"weight": torch.ones(2), "bias": torch.ones(3)}, tmp_path / "model.pth")
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(TvaError, match="no readable weights"):
            Checkpoint(path)


def test_tensor_larger_than_its_storage_is_an_error(tmp_path):
    path = save_legacy({"weight": torch.ones(7)}, tmp_path / "model.pth")
    shape, larger_shape = (pickle.BININT1 + bytes([length]) + pickle.TUPLE1 for length in (7, 200))
    path.write_bytes(path.read_bytes().replace(shape, larger_shape))
    with pytest.raises(TvaError, match="no readable weights"):
        Checkpoint(path)
