"""Whatever custom code reads becomes part of the cache key, with no declaration."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from project import ROOT
from safetensors.numpy import save_file
from tickets import build_roots

from tva.planning.cache_key import apply_custom_reads
from tva.storage.custom_reads import load_reads

RUN_JOB = """
import sys
from pathlib import Path
from tickets import build_header
from tva.steps.common.context import JobContext
job = JobContext(build_header(Path.cwd(), cache_key=sys.argv[1], custom_modules=["custom"]), Path("work", sys.argv[1]))
job.read_tracker.start()
import custom
Path("unrelated.txt").read_text()
custom.run()
job.finish()
"""
READERS = {
    "numpy": ("import numpy; numpy.load('weights/a.npy')", "weights/a.npy"),
    "safetensors": ("from safetensors.numpy import load_file; load_file('a.safetensors')", "a.safetensors"),
    "beside the module": ("Path(__file__).with_name('a.safetensors').read_bytes()", "a.safetensors"),
    "thread": ("(thread := threading.Thread(target=lambda: open('gain').read())).start(); thread.join()", "gain"),
    "newest checkpoint": ("max(Path('weights').glob('*.npy')).read_bytes()", "weights/b.npy"),
    "optional file": ("os.path.exists('optional.pt') and open('optional.pt')", "optional.pt"),
    "dynamic import": ("__import__('table_' + 'of_weights')", "table_of_weights.py"),
}


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "study/weights").mkdir(parents=True)
    np.save(tmp_path / "study/weights/a.npy", np.zeros(2))
    save_file({"weight": np.zeros(2)}, tmp_path / "study/a.safetensors")
    for name in ("gain", "unrelated.txt", "table_of_weights.py"):
        (tmp_path / "study" / name).write_text("1")
    return tmp_path / "study"


def run_job(directory, statement, key="key", **popen):
    (directory / "custom.py").write_text(
        f"import os, threading\nfrom pathlib import Path\ndef run():\n    {statement}\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
    return subprocess.run(
        [sys.executable, "-c", RUN_JOB, key], cwd=directory, env=environment, **{"check": True} | popen
    )


def resolve_key(directory):
    return apply_custom_reads("key", directory / "work", build_roots(directory))


@pytest.mark.parametrize(("statement", "name"), READERS.values(), ids=READERS)
def test_the_key_follows_the_content_of_what_is_read(directory, statement, name):
    run_job(directory, statement)
    path = directory / name
    original = path.read_bytes() if path.exists() else None
    (directory / "unrelated.txt").write_text("2")
    assert resolve_key(directory) == "key"
    path.write_bytes(b"2")
    assert resolve_key(directory) != "key"
    path.write_bytes(original) if original else path.unlink()
    assert resolve_key(directory) == "key"


def test_a_path_in_an_environment_variable_counts(directory, monkeypatch):
    monkeypatch.setenv("CHECKPOINT", "gain")
    monkeypatch.setenv("JOB_NUMBER", "17")
    run_job(directory, "open(os.environ.get('CHECKPOINT')).read(); os.getenv('JOB_NUMBER')")
    monkeypatch.setenv("JOB_NUMBER", "18")
    assert resolve_key(directory) == "key"
    monkeypatch.setenv("CHECKPOINT", "unrelated.txt")
    assert resolve_key(directory) != "key"


def test_library_files_and_files_that_the_job_wrote_do_not_count(directory):
    run_job(
        directory, "import scipy.stats; Path('scratch').write_text('1'); open('scratch').read(); open('/proc/stat')"
    )
    assert load_reads(directory / "work/key") == {}


def test_a_copy_keeps_its_keys_and_follows_its_own_files(directory):
    run_job(directory, "open('gain').read()")
    copy = shutil.copytree(directory, directory.with_name("copy"))
    (directory / "gain").write_text("2")
    assert resolve_key(copy) == "key" != resolve_key(directory)


def test_a_copy_follows_a_file_that_its_code_names_by_absolute_path(directory):
    run_job(directory, f"open({str(directory / 'gain')!r}).read()")
    copy = shutil.copytree(directory, directory.with_name("copy"))
    assert resolve_key(copy) == "key"
    (directory / "gain").write_text("2")
    assert resolve_key(copy) != "key"


def test_each_version_of_a_file_has_its_own_key(directory):
    keys = []
    for gain in "1232":
        (directory / "gain").write_text(gain)
        keys.append(resolve_key(directory))
        run_job(directory, "open('gain').read()", keys[-1])
    assert len(set(keys)) == 3
    assert keys[3] == keys[1]


def test_a_file_that_changes_between_planning_and_the_job_is_an_error(directory):
    run_job(directory, "open('gain').read()")
    (directory / "gain").write_text("2")
    result = run_job(directory, "open('gain').read()", check=False, capture_output=True, text=True)
    assert "gain changed while the study was running" in result.stderr
