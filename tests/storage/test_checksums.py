import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tickets import build_header

from tva.attacks.storage import read_perturbation_metrics, write_perturbation
from tva.errors import TvaError
from tva.steps.common.context import JobContext
from tva.steps.common.training import open_resume_path
from tva.storage.arrays import read_array, write_arrays
from tva.storage.tensors import read_tensors, write_tensors
from tva.video import clip

FRAMES, STATE = np.arange(2 * 4 * 4 * 3, dtype=np.uint8).reshape(2, 4, 4, 3), {"weight": torch.arange(8.0)}
FORMATS = {
    "a.npz": (lambda path: write_arrays(path, value=FRAMES), lambda path: read_array(path, "value")),
    "a.safetensors": (lambda path: write_tensors(path, STATE), lambda path: read_tensors(path, STATE, "a victim")),
    "a.npy": (
        lambda path: clip.write_clip(path.with_suffix(""), FRAMES, [0, 1], 4),
        lambda path: clip.read_frames(path.with_suffix("")),
    ),
    "a.json": (
        lambda path: clip.write_clip(path.with_suffix(""), FRAMES, [0, 1], 4),
        lambda path: clip.read_times(path.with_suffix("")),
    ),
}


def start_job(root, **header_fields):
    return JobContext(build_header(root, **header_fields), root / "work/rule/key")


@pytest.mark.parametrize("name", FORMATS)
@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_any_flipped_bit_is_found_on_reading_and_the_file_is_set_aside(name, position, bit):
    write, read = FORMATS[name]
    with tempfile.TemporaryDirectory() as directory:
        job = start_job(Path(directory))
        job.save(path := job.directory / name, write)
        content = bytearray(path.read_bytes())
        content[int(position * len(content))] ^= 1 << bit
        path.unlink()
        path.write_bytes(content)
        with pytest.raises(TvaError, match=f"{name} is corrupt"):
            read(path)
        assert not path.exists()
        assert Path(directory, f"work/corrupt/rule-key-{name}").read_bytes() == content


def test_another_video_s_valid_file_is_corrupt(tmp_path):
    job = start_job(tmp_path)
    for name in "ab":
        job.save(job.directory / f"{name}.npz", write_arrays, value=name)
    (job.directory / "b.npz").replace(job.directory / "a.npz")
    with pytest.raises(TvaError, match="is corrupt"):
        read_array(job.directory / "a.npz", "value")


def test_a_truncated_perturbation_is_found_when_only_its_metrics_are_read(tmp_path):
    job = start_job(tmp_path)
    job.save(path := job.directory / "a.npz", write_perturbation, FRAMES, FRAMES + 1, 8)
    assert read_perturbation_metrics(path) == {"max_linf": 1}
    os.truncate(path, 100)
    with pytest.raises(TvaError, match="is corrupt"):
        read_perturbation_metrics(path)


def test_an_output_is_up_to_date_until_its_input_changes_or_a_run_forces_it(tmp_path):
    (source := tmp_path / "input").write_text("1")
    job = start_job(tmp_path)
    path = job.directory / "a.npz"
    assert not job.is_up_to_date(path, [source])
    job.save(path, write_arrays, value=1)
    assert start_job(tmp_path, name="overlapping-shard").is_up_to_date(path, [source])

    forced = start_job(tmp_path, forced_run="run")
    assert not forced.is_up_to_date(path, [source])
    forced.save(path, write_arrays, value=2)
    assert read_array(path, "value") == 2
    assert start_job(tmp_path, forced_run="run").is_up_to_date(path, [source]), "a retry resumes"
    source.write_text("22")
    assert not start_job(tmp_path).is_up_to_date(path, [source])


def test_a_job_does_not_replace_what_an_overlapping_shard_has_written(tmp_path):
    first, second = start_job(tmp_path), start_job(tmp_path, name="other")
    path = first.directory / "a.npz"
    assert not (first.is_up_to_date(path) or second.is_up_to_date(path))
    first.save(path, write_arrays, value=1)
    second.save(path, write_arrays, value=2)
    assert read_array(path, "value") == 1


def test_corrupt_training_state_is_not_resumed(tmp_path):
    job = start_job(tmp_path)
    job.directory.mkdir(parents=True)
    job.is_up_to_date(weights := job.directory / "victim.safetensors")
    with pytest.raises(KeyboardInterrupt), open_resume_path(job, weights) as path:
        torch.save(torch.full([64], 7, dtype=torch.uint8), path)
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), open_resume_path(job, weights):
        path.write_bytes(path.read_bytes().replace(bytes([7] * 64), bytes(64)))
        raise KeyboardInterrupt
    with open_resume_path(job, weights):
        assert not path.exists()
