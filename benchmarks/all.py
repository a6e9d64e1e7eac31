"""Run every benchmark of docs/speed.md in sequence. Exits non-zero if any misses a target."""

import argparse
import subprocess
import sys
from pathlib import Path

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="contains UCF101; adds the fraction of a study's time that is model compute")
    data_dir = parser.parse_args().data_dir
    scripts = [["step.py"], ["strong.py"], ["stages.py"], ["dry_run.py"], ["memory.py", "--short", "48"]]
    if torch.cuda.is_available():
        scripts.append(["paper_size.py"])
    if data_dir:
        study_arguments = ["strong-dinov2", "--configfile", "config/ucf101.yaml", "--cores", "1"]
        scripts.append(["utilization.py", *study_arguments, "--data-dir", data_dir])
    failed_scripts = []
    for script, *options in scripts:
        print(f"\n== {script}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(script), *options], check=False).returncode:
            failed_scripts.append(script)
    sys.exit(f"Failed, or missed a target: {', '.join(failed_scripts)}" if failed_scripts else 0)


if __name__ == "__main__":
    main()
