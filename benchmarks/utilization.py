"""Run a study from an empty `work_dir`, and measure the fraction of its core-seconds spent on model compute."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from timing import Targets, measure_seconds

from tva.storage.files import read_json

TVA = Path(sys.executable).with_name("tva")
MODEL_RULES = {"align", "ask", "embed", "infer", "observe", "perturb", "train", "train_generator"}
MIN_MODEL_FRACTION, MAX_CHECKSUM_FRACTION = 0.85, 0.03


def read_job_records(work_dir: Path) -> list[dict]:
    return list(map(read_json, work_dir.glob("*/*/*.record.json")))


def print_utilization(work_dir: Path, core_seconds: float, targets: Targets) -> None:
    fractions = Counter()
    for record in read_job_records(work_dir):
        model_seconds = record["working_seconds"] if record["rule"] in MODEL_RULES else 0
        fractions["model compute"] += model_seconds * record["threads"] / core_seconds
        fractions[f"rest of {record['rule']}"] += (record["seconds"] - model_seconds) * record["threads"] / core_seconds
    fractions["starting jobs, Snakemake, tracking and idle cores"] = 1 - fractions.total()
    verdict = targets.record_result(fractions["model compute"] >= MIN_MODEL_FRACTION, f"{MIN_MODEL_FRACTION:.0%}")
    print(f"{core_seconds / 60:.1f} core-minutes; {verdict}")
    checksum_fraction = sum(record["checksum_seconds"] for record in read_job_records(work_dir)) / core_seconds
    verdict = targets.record_result(checksum_fraction <= MAX_CHECKSUM_FRACTION, f"at most {MAX_CHECKSUM_FRACTION:.0%}")
    print(f"Checksums take {checksum_fraction:.2%}; {verdict}")
    for name, fraction in fractions.most_common():
        print(f"  {fraction:6.1%} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `tva run`.")
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--data-dir", type=Path, default="data")
    (arguments, run_arguments), targets = parser.parse_known_args(), Targets()
    with tempfile.TemporaryDirectory() as work_dir:
        config = ["--config", f"work_dir={work_dir}", f"data_dir={arguments.data_dir}", "study=benchmark"]
        command = [TVA, "run", *run_arguments, "--cores", str(arguments.cores), *config]
        seconds = measure_seconds(lambda: subprocess.run(command, check=True))
        print_utilization(Path(work_dir), seconds * arguments.cores, targets)
    sys.exit(bool(targets.missed_count))


if __name__ == "__main__":
    main()
