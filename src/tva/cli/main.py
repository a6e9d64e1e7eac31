"""The `tva` command."""

import argparse
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import tva
from tva.cli.snakemake import exec_snakemake
from tva.errors import TvaError


def main() -> None:
    argv = sys.argv[1:]
    try:
        sys.exit(_run_command(argv))
    except (TvaError, OSError) as error:
        sys.exit(f"Error: {error}")


def _run_command(argv: list[str]) -> int:
    if argv[:1] == ["run"]:
        exec_snakemake(argv[1:])
    tva_argv, snakemake_argv = _split_arguments(argv)
    arguments = build_parser().parse_args(tva_argv, argparse.Namespace(snakemake=snakemake_argv))
    if arguments.command in ("audit", "check"):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # As in a study, `module:function` names a file in the working directory.
    sys.path.append(str(Path.cwd()))
    try:
        command = import_module(f"tva.cli.{arguments.command}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. `tva {arguments.command}` needs the extra `models`: pip install '.[models]'")
    return command.main(arguments)


def _split_arguments(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return tva's arguments, and Snakemake's."""
    if argv[:1] == ["check"] and not {"-h", "--help"}.intersection(argv):
        return argv[:1], argv[1:]
    if argv[:1] == ["audit"] and "--" in argv:
        return argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    return argv, []


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tva", description="Measure what a public backbone lets an attacker do.")
    parser.add_argument("--version", action="version", version=tva.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", add_help=False, help="run a study; takes --here and Snakemake's arguments")
    check = "find what would stop a study, and estimate its cost; takes the options of `run`"
    commands.add_parser("check", help=check, description=check)
    _add_audit_arguments(commands.add_parser("audit", help="attack your own model on your own videos, and report"))

    export = commands.add_parser("export", help="write a study's clean and perturbed clips as lossless videos")
    export.add_argument("directory", type=Path, metavar="DIR", help="an audit's directory, or a study's work_dir")
    export.add_argument("--out", type=Path, required=True, metavar="DIR")
    export.add_argument("--study", help="where several share the work_dir")
    export.add_argument("--experiment", nargs="+", default=[], metavar="NAME", help="default: all")
    export.add_argument("--attack", nargs="+", default=[], metavar="NAME", help="default: all")

    score = commands.add_parser("score", help="print the mAP of detections in OpenTAD's format")
    score.add_argument("detections", type=Path, help="JSON with `results`")
    score.add_argument("--annotations", type=Path, required=True, help="JSON with `database`")
    score.add_argument("--tiou", type=float, nargs="+", default=[0.3, 0.4, 0.5, 0.6, 0.7], help="default: %(default)s")
    score.add_argument("--subset", help="the subset to score; by default, the one that the detections are for")

    detect = commands.add_parser("detect", help="look for attacks in videos, or fit a detector on clean ones")
    detect.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    mode = detect.add_mutually_exclusive_group(required=True)
    mode.add_argument("--detector", type=Path, metavar="FILE", help="judge the videos with this fitted detector")
    mode.add_argument("--fit", type=Path, metavar="FILE", help="take the videos as clean, and write a detector here")
    detect.add_argument("--plot", type=Path, default="tva-drift.png", metavar="FILE", help="default: %(default)s")
    detect.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    fit = detect.add_argument_group("with --fit")
    fit.add_argument("--encoder", metavar="MODEL", help="a hub id, a directory, a file or module:function")
    fit.add_argument("--family", help="of a single file of weights, such as arcface")
    fit.add_argument("--faces", metavar="LANDMARKS", help="read the aligned face, with dlib's 5-point model")
    fit.add_argument("--kind", choices=["default", "drift"], help="default: default")
    fit.add_argument("--length", type=int, help="time steps in a sequence; default: 8")
    fit.add_argument("--stride", type=int, help="take every n-th frame; default: 1")
    fit.add_argument("--size", type=int, help="the side in pixels at which the encoder runs; default: its own")
    fit.add_argument(
        "--false-alarms", type=float, metavar="RATE", help="the false positive rate on clean sequences; default: 0.01"
    )
    return parser


def _add_audit_arguments(audit: argparse.ArgumentParser) -> None:
    audit.epilog = "Arguments after -- go to Snakemake, as in: -- --profile slurm"
    audit.add_argument(
        "videos", type=Path, metavar="VIDEOS", help="a directory of videos, class directories or frame directories"
    )
    audit.add_argument(
        "--victim",
        required=True,
        action="append",
        metavar="MODEL",
        help="a hub id, a directory or module:function; repeat it to compare models",
    )
    audit.add_argument("--surrogate", metavar="MODEL", help="default: the victim's base model, or else its backbone")
    labels = audit.add_mutually_exclusive_group()
    labels.add_argument("--labels", type=Path, metavar="FILE", help="a table with the columns video and label")
    labels.add_argument("--questions", type=Path, metavar="FILE", help="a table of questions, for a chat model")
    labels.add_argument("--unlabelled", action="store_true", help="do not take directories as classes")
    audit.add_argument("--classes", nargs="+", default=[], metavar="NAME", help="all the victim's, or a .txt of them")
    audit.add_argument("--multi-label", action="store_true", help="threshold each of your own code's logits at 0")
    audit.add_argument("--out", type=Path, required=True, metavar="DIR")
    audit.add_argument(
        "--samples", type=_parse_count, default=32, help="the most videos to attack; default: %(default)s"
    )
    audit.add_argument(
        "--budget", type=_parse_count, default=8, help="the L-infinity epsilon in units of 1/255; default: %(default)s"
    )
    audit.add_argument("--frames", type=_parse_count, help="in a clip; default: the victim's own, or 8")
    audit.add_argument("--size", type=_parse_count, help="the side in pixels that your own code takes; default: 224")
    audit.add_argument(
        "--fail-under",
        type=_parse_fraction,
        metavar="SCORE",
        help="exit with 3 under this, as 0.4 or 40%%, and with 4 if inconclusive",
    )
    audit.add_argument("--skip-missing", action="store_true", help="leave out unreadable videos, and count them")
    audit.add_argument("--here", action="store_true", help="run in this Python environment, and not in conda envs")


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        number = float(text.removesuffix("%"))
        if 0 <= number <= 100:
            return number / 100 if text.endswith("%") or number > 1 else number
    raise argparse.ArgumentTypeError(f"{text!r} is not a score such as 0.4 or 40%")
