import json
import os
import shutil
import subprocess

import pandas as pd
import pytest
from project import ROOT, TVA, Project

pytestmark = [pytest.mark.slurm, pytest.mark.workflow]
WITH_SLURM = ROOT / "tests/support/with_slurm.sh"
# The checkout's own conda envs serve, if `./run` has built them.
CONDA = ["--conda-prefix", str(ROOT / ".snakemake/conda")]
# One thread everywhere, since the order of a sum can flip a gradient's sign.
THREADS = ["--max-threads", "1"]
POLLING = ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]
CLUSTER = ["--profile", "slurm", *CONDA, *THREADS, *POLLING, "--slurm-status-command", "squeue"]
# `scontrol` shows afterwards what each job asked for.
IN_SLURM = (WITH_SLURM, "bash", "-c", '"$@"; status=$?; scontrol show jobs --oneliner >jobs.txt; exit $status', "-")
CANCEL = (
    "until ls work/perturb/*/*.log; do sleep 0.1; done; "
    "scancel $(squeue -t R -ho '%i %k' | awk '/perturb/ {print $1; exit}')"
)
CANCELLING = ("bash", "-c", f'({CANCEL}) >/dev/null 2>&1 & "$@"; status=$?; kill $! 2>/dev/null; exit $status', "-")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The study run on this machine through its conda envs, which also builds them: Slurm's node has no network."""
    if not (shutil.which("slurmctld") and os.geteuid() == 0):
        pytest.skip("needs root, and the packages slurmctld, slurmd, slurm-client, munge and iproute2")
    probe = subprocess.run([WITH_SLURM, "true"], capture_output=True, text=True, check=False)
    if probe.returncode:
        pytest.skip(f"Slurm does not start here: {probe.stderr[-300:]}")
    project = Project.create(tmp_path_factory.mktemp("local"))
    # With `auto`, a job that asks for a GPU would have other cache keys than the same job on a CPU.
    project.config["precision"] = "float32"
    project.run(options=[*CONDA, *THREADS])
    return project


def list_submitted_jobs(project):
    lines = (project.directory / "jobs.txt").read_text().splitlines()
    return [dict(field.partition("=")[::2] for field in line.split()) for line in lines]


def test_slurm_gets_the_local_run_s_numbers_although_a_job_is_cancelled(local, tmp_path):
    project = local.copy(tmp_path)
    for directory in ("work", "reports", ".snakemake"):
        shutil.rmtree(tmp_path / directory)
    records = project.run(command=(*IN_SLURM, *CANCELLING, TVA, "run"), options=CLUSTER)
    assert [job["JobState"] for job in list_submitted_jobs(project)].count("CANCELLED") == 1
    pd.testing.assert_frame_equal(project.read_results(), local.read_results())
    on_submit_host = {"table", "figure", "results", "page"}
    assert len(list_submitted_jobs(project)) == sum(record["rule"] not in on_submit_host for record in records) + 1


def test_a_job_asks_for_one_gpu_fails_without_it_and_is_retried_with_more_memory(local, tmp_path):
    project = local.copy(tmp_path)
    project.config["device"] = "auto"
    project.config["victims"]["clips"]["head"]["weight_decay"] = 0.1
    project.run(command=(*IN_SLURM, TVA, "run"), options=[*CLUSTER, "--retries", "1"], succeeds=False)
    (failure,) = tmp_path.glob("work/train/*/all.failed.json")
    assert "asked for a GPU" in json.loads(failure.read_text())["error"]
    jobs = list_submitted_jobs(project)
    assert [job["MinMemoryNode"] for job in jobs] == ["24000M", "48000M"]
    assert all(job["TresPerJob"].endswith("gpu:1") and job["NumTasks"] == "1" and job["Requeue"] == "0" for job in jobs)
