"""Start Snakemake on tva's workflow, from any directory."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from tva.errors import TvaError
from tva.executables import ensure_cache_directory, ensure_executable

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the workflow inside the package, and a checkout has it at the top.
WORKFLOW_DIRECTORY = (
    PACKAGE_DIRECTORY / "bundle" if (PACKAGE_DIRECTORY / "bundle").is_dir() else PACKAGE_DIRECTORY.parents[1]
)
QUIET = ("--quiet", "rules", "progress", "host", "reason")
HERE = "--here"
WITHOUT_CONDA = (
    *("--workflow-profile", "none", "--scheduler", "greedy", "--rerun-triggers", "mtime"),
    *("--rerun-incomplete", "--show-failed-logs"),
)
"""What `--here` stands for: jobs run in this environment, and not in the default profile's conda envs."""


def exec_snakemake(arguments: Sequence[str]) -> None:
    command = _build_command(arguments)
    os.execve(sys.executable, command, _build_environment())


def run_snakemake(arguments: Sequence[str]) -> int:
    """Return its exit status. Ctrl-C reaches it too, and it is given time to stop its jobs."""
    with subprocess.Popen(_build_command(arguments), env=_build_environment()) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            return process.wait() or 1


def is_dry_run(arguments: Sequence[str]) -> bool:
    from snakemake.cli import get_argument_parser

    return get_argument_parser().parse_known_args(arguments)[0].dryrun


def _build_command(user_arguments: Sequence[str]) -> list[str]:
    if HERE in user_arguments:
        if missing := [name for name in ("torch", "transformers", "decord", "seaborn") if not find_spec(name)]:
            raise TvaError(
                f"{HERE} needs the extra `models`, but {missing[0]} is not installed: pip install '.[models]'"
            )
        ensure_executable("ffmpeg")
        user_arguments = [*WITHOUT_CONDA, *(argument for argument in user_arguments if argument != HERE)]
    bundled_configs = {f"config/{path.name}" for path in WORKFLOW_DIRECTORY.glob("config/*.yaml")}
    arguments = []
    for previous, argument in pairwise(["", *user_arguments]):
        is_bundled = argument in bundled_configs or (previous, argument) == ("--profile", "slurm")
        arguments.append(str(WORKFLOW_DIRECTORY / argument) if is_bundled and not Path(argument).exists() else argument)
    # The profile names its config by a path that is valid only in a checkout.
    if str(WORKFLOW_DIRECTORY / "slurm") in arguments and not any(
        name.startswith("--configfile") for name in arguments
    ):
        arguments += ["--configfile", str(WORKFLOW_DIRECTORY / "config/paper.yaml")]
    cores = [] if any(name.startswith(("--profile", "--executor")) for name in arguments) else ["--cores", "all"]
    options = [*cores, "--logger", "tva", "--snakefile", str(WORKFLOW_DIRECTORY / "Snakefile")]
    return [sys.executable, "-m", __spec__.name, *options, *arguments]


def _build_environment() -> dict[str, str]:
    return os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def main() -> None:
    """Run Snakemake, after the checks that must precede it: it reports these errors without their cause."""
    from snakemake import cli

    from tva.study.config_file import check_config_file

    try:
        ensure_cache_directory()
        for path in cli.parse_args(None)[1].configfile or []:
            check_config_file(Path(path))
    except (TvaError, OSError) as error:
        sys.exit(f"Error: {error}")
    cli.main()


if __name__ == "__main__":
    main()
