"""Nothing finished is lost, and no partial file is taken as a result."""

import os
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest
from project import TVA, Project

pytestmark = pytest.mark.workflow


def delete_outputs(project):
    """Return its results, and delete them."""
    results = project.read_results()
    for directory in ("work", "reports", ".snakemake"):
        shutil.rmtree(project.directory / directory)
    return results


def test_a_run_that_is_killed_at_each_stage_resumes_to_the_same_results(project):
    before, finished = delete_outputs(project), {}
    project.config["shard_size"] = 2
    for rule in ("manifest", "extract", "embed", "train", "infer", "score", "figure", "page"):
        process = project.start(start_new_session=True, stdout=subprocess.DEVNULL)
        while not any(project.directory.glob(f"work/{rule}/*/*.log")):
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        finished = project.list_mtimes("[!.]*.np[yz]") | finished
    assert not (project.directory / "reports/small/index.html").exists()
    project.run()
    assert {item for item in finished.items() if item[0].suffix == ".npz"} <= project.list_mtimes("*.npz").items()
    pd.testing.assert_frame_equal(project.read_results(), before)


def test_a_full_disk_is_named_and_the_run_resumes_once_space_is_free(project):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs to mount a small file system")
    before = delete_outputs(project)
    (project.directory / "work").mkdir()
    script = 'mount -t tmpfs -o size=260k none work; "$@"; status=$?; cp -a work kept; exit $status'
    project.run(command=("unshare", "--mount", "bash", "-c", script, "-", TVA, "run"), succeeds=False)
    assert "is full" in project.output[-1500:]
    (project.directory / "work").rmdir()
    (project.directory / "kept").rename(project.directory / "work")
    assert any(project.directory.glob("work/extract/*/*.npy"))
    project.run()
    pd.testing.assert_frame_equal(project.read_results(), before)


def test_two_studies_run_at_once_and_a_second_run_of_one_is_rejected(project):
    one, two = (
        Project(project.directory, project.config | {"study": name, "attack": {"epsilon": len(name)}})
        for name in ("one", "other")
    )
    before, running = project.list_mtimes("*.log"), one.start(configfile="one.yaml")
    while not any("perturb" in path.parts for path in project.list_changed("*.log", before)):
        assert running.poll() is None
        time.sleep(0.02)
    running.send_signal(signal.SIGSTOP)
    try:
        one.run(succeeds=False)
        two.run()
    finally:
        running.send_signal(signal.SIGCONT)
    assert "cannot be locked" in one.output
    output = running.communicate(timeout=600)[0]
    assert running.returncode == 0, output[-3000:]
    assert [study.read_results().max_linf.max() for study in (one, two)] == [3, 5]
