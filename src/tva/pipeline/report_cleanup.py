"""Remove the published outputs of experiments that have left the config."""

import csv
import shutil
from pathlib import Path

from tva.planning.plan import get_publishing_key, get_report_directory
from tva.study.config import Study

OUTPUTS = {
    "table": ("table", ["tables/{}.csv", "tables/{}.md", "tables/{}.tex"]),
    "figure": ("figure", ["figures/{}.png", "figures/{}.pdf"]),
    "publish_detectors": ("detect", ["detectors/{}"]),
}
"""For each rule, the experiment's setting that enables it, and the paths that it writes."""


def remove_stale_outputs(study: Study) -> None:
    """Only outputs that a record or `results.csv` attributes to an experiment are removed, never a user's files."""
    report_directory = get_report_directory(study)
    removed_experiments = _list_reported_experiments(report_directory / "results.csv") - study.experiments.keys()
    for rule, (setting, patterns) in OUTPUTS.items():
        paths = (study.work_dir / rule / get_publishing_key(study)).glob("*.record.json")
        records = {path.name.partition(".")[0]: path for path in paths}
        for name in {*records, *removed_experiments}:
            if getattr(study.experiments.get(name), setting, None):
                continue
            for path in (report_directory / pattern.format(name) for pattern in patterns):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            if name in records:
                records[name].unlink()
    if not study.audit:
        for name in ("summary.json", "verdict.json"):
            (report_directory / name).unlink(missing_ok=True)


def _list_reported_experiments(path: Path) -> set[str]:
    if not path.exists():
        return set()
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        names = {row.get("experiment") or "" for row in csv.DictReader(file)}
    return {name for name in names if name.replace("-", "").replace("_", "").isalnum()}
