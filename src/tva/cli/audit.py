"""`tva audit`: write a study of the victims, run it, and print its answer."""

import fcntl
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from tva.audit.config import STUDY, AuditRequest, build_audit_config
from tva.audit.config_file import write_config
from tva.cli.snakemake import HERE, QUIET, is_dry_run, run_snakemake
from tva.errors import TvaError
from tva.executables import ensure_cache_directory
from tva.storage.files import read_json_or_empty

EXIT_FAILED, EXIT_UNDER_THRESHOLD, EXIT_INCONCLUSIVE = 1, 3, 4


def main(arguments: Namespace) -> int:
    arguments.victim, *arguments.other_victims = arguments.victim
    request = AuditRequest(**{field.name: getattr(arguments, field.name) for field in fields(AuditRequest)})
    config, directory = build_audit_config(request), arguments.out
    if directory.resolve() == arguments.videos.resolve():
        raise TvaError(f"--out must differ from the directory of the videos; both are {directory}")
    (directory / ".snakemake").mkdir(parents=True, exist_ok=True)
    # The system frees this lock when an audit is killed, unlike Snakemake's.
    with (directory / ".snakemake" / "audit.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TvaError(f"another audit is running in {directory}") from None
        write_config(config, path := directory / f"{STUDY}.yaml")
        print(f"Running the audit that {path} describes", file=sys.stderr)
        envs = [HERE] if arguments.here else ["--conda-prefix", str(ensure_cache_directory() / "envs")]
        location = ["--configfile", str(path.absolute()), "--directory", str(directory.absolute())]
        return _run_audit(
            [*QUIET, *location, *envs, *arguments.snakemake], directory / "reports" / STUDY, arguments.fail_under
        )


def _run_audit(options: list[str], report_directory: Path, threshold: float | None) -> int:
    """The verdict is computed and printed first, and the sweeps and attack detection follow."""
    previous = read_json_or_empty(report_directory / "verdict.json")
    if run_snakemake(options if is_dry_run(options) else ["--until", "verdict", *options]):
        return EXIT_FAILED
    # Every run writes a new verdict, so an unchanged one is about an earlier model.
    if (verdict := read_json_or_empty(report_directory / "verdict.json")) == previous:
        print("No verdict was computed.", file=sys.stderr)
        return 0 if threshold is None else EXIT_INCONCLUSIVE
    _print_sentences(verdict["answer"])
    if run_snakemake(options):
        return EXIT_FAILED
    # Snakemake's arguments, such as --until, may have left the report as it was.
    if (summary := read_json_or_empty(report_directory / "summary.json")).get("time", 0) >= verdict["time"]:
        _print_sentences(summary["answer"][len(verdict["answer"]) :])
        print(f"Report: {report_directory / 'index.html'}", flush=True)
    return 0 if threshold is None else _apply_gate(verdict["victims"], threshold)


def _apply_gate(victims: list[dict[str, Any]], threshold: float) -> int:
    for victim in victims:
        if (score := victim["attacked"]["value"]) < threshold:
            print(
                f"Failed: {victim['victim']}'s attacked score of {score:.1%} is under {threshold:.1%}", file=sys.stderr
            )
            return EXIT_UNDER_THRESHOLD
    for victim in victims:
        if failures := [check["name"] for check in victim["checks"] if not check["passed"]]:
            print(f"Inconclusive: {victim['victim']} failed these self-checks: {', '.join(failures)}", file=sys.stderr)
            return EXIT_INCONCLUSIVE
    return 0


def _print_sentences(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(
            textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False),
            flush=True,
        )
