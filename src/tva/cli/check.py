"""`tva check`: find what would stop a study, and estimate its cost."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from tva.cli.snakemake import QUIET, run_snakemake
from tva.planning.runtime import Runtime
from tva.plugins import CODE_DIRECTORY_VARIABLE
from tva.preflight.survey import CONFIG_COPY_VARIABLE, Survey
from tva.storage.files import read_json
from tva.study.config import parse_study


def main(arguments: Namespace) -> int:
    """Snakemake merges the config and runs the timing jobs. A failed one is reported like any other finding."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ[CONFIG_COPY_VARIABLE] = str(path := Path(directory, "config.json"))
        run_snakemake(["trials", *QUIET, "--keep-going", *arguments.snakemake, "--retries", "0"])
        if not path.exists():
            return 1
        content = read_json(path)
    os.chdir(content["directory"])
    study = parse_study(content["config"])
    os.environ[CODE_DIRECTORY_VARIABLE] = str(study.code_dir)
    report, can_run = Survey(study, Runtime.model_validate(content["runtime"])).build_report()
    print(report)
    return int(not can_run)
