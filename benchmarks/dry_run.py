"""Time a dry run of a finished study. The videos are real, but its outputs are empty files: a dry run reads none."""

import argparse
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from timing import Targets, measure_seconds

from tva.cli.snakemake import WITHOUT_CONDA
from tva.datasets.manifest import get_sample_path
from tva.planning.jobs import Job
from tva.planning.plan import Plan
from tva.planning.runtime import Runtime
from tva.planning.source_jobs import SOURCE_RULES
from tva.storage.files import write_json
from tva.study.config import parse_study

COMMAND = [Path(sys.executable).with_name("tva"), "run", *WITHOUT_CONDA, "--configfile", "study.yaml"]
CONFIG = {
    "study": "large",
    "device": "cpu",
    "precision": "float32",
    "encoders": {"tiny": {"model": "./encoder"}},
    "datasets": {"clips": {"kind": "videos", "train_share": 0.02, "sampling": {"size": 16, "frames": 2}}},
    "victims": {"clips": {"head": {"kind": "linear", "backbone": "tiny"}}},
    "experiments": {"main": {"datasets": ["clips"], "surrogate": "tiny", "attacks": ["tva"]}},
}
SUFFIXES = {"extract": [".npy", ".json"], "perturb": [".npz"], "embed": [".npz"], "infer": [".npz"]}
PUBLISHED = ["index.html", "results.csv", "tables/main.csv", "tables/main.md", "tables/main.tex"]
MAX_SECONDS_PER_VIDEO = 10 / 5000


def write_study(video_count: int) -> None:
    Path("study.yaml").write_text(yaml.safe_dump(CONFIG))
    Path("encoder").mkdir()
    Path("encoder/config.json").write_text('{"model_type": "dinov2"}')
    Path("encoder/model.safetensors").touch()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(video_count, 16, 16, 3), dtype="u1")):
        (directory := Path(f"data/clips/class{index % 2}/{index}")).mkdir(parents=True)
        Image.fromarray(pixels).save(directory / "1.png")
    subprocess.run([*COMMAND, "--until", "manifest", "fetch_weights"], check=True, capture_output=True)


def mark_finished(job: Job) -> None:
    job.step.directory.mkdir(parents=True, exist_ok=True)
    suffixes, outputs = SUFFIXES.get(job.step.rule, []), {}
    for path in (
        get_sample_path(job.step.directory, sample, suffix) for suffix in suffixes for sample in job.spec.samples
    ):
        path.touch()
        outputs[job.step.roots.contract(path)] = [0, int(path.stat().st_mtime)]
    write_json(job.record, {"address": f"{job.step.cache_key}/{job.name}", "outputs": outputs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=5000)
    video_count, targets = parser.parse_args().videos, Targets()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_study(video_count)
        plan = Plan(parse_study(CONFIG), Runtime())
        plan.plan_study()
        for job in plan.jobs.planned.values():
            if job.step.rule not in SOURCE_RULES:
                mark_finished(job)
        for name in PUBLISHED:
            write_json(plan.report_directory / name, {})
        outputs, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = measure_seconds(lambda: outputs.append(subprocess.check_output([*COMMAND, "--dry-run"], text=True)))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert "Nothing to be done" in outputs[0], outputs[0][-2000:]
    limit, cpu_seconds = MAX_SECONDS_PER_VIDEO * video_count, sum(after[:2]) - sum(before[:2])
    verdict = targets.record_result(seconds < limit, f"{limit:g} s")
    print(
        f"{video_count} videos, {len(plan.jobs.planned)} jobs: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU); {verdict}"
    )
    sys.exit(bool(targets.missed_count))


if __name__ == "__main__":
    main()
