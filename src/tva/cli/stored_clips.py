"""Find the clips that a study scored, from the tickets of its `score` jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tva.attacks.storage import read_perturbed_frames
from tva.datasets.manifest import Sample, get_sample_path
from tva.errors import TvaError, suggest_name
from tva.jobspec import TICKET_VERSION
from tva.names import BLANK
from tva.storage.files import read_json
from tva.video import clip


class StoredClip(NamedTuple):
    experiment: str
    dataset: str
    attack: str
    seed: int
    sample: Sample
    frames_directory: Path
    perturbation_directory: Path | None

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames that the victim saw, and their times."""
        stem = get_sample_path(self.frames_directory, self.sample, "")
        frames = clip.read_frames(stem)
        if self.perturbation_directory:
            frames = read_perturbed_frames(get_sample_path(self.perturbation_directory, self.sample), frames)
        return frames, clip.read_times(stem)


def list_stored_clips(directory: Path, study: str | None) -> list[StoredClip]:
    """`directory` is a `work_dir`, or contains one named `work`."""
    work_dir = directory / "work" if (directory / "work" / "score").is_dir() else directory
    paths = [path for rule in ("table", "figure", "results") for path in work_dir.glob(f"{rule}/*/*.record.json")]
    published = [_read_published_scores(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime)]
    if not (studies := {name for name, _ in published}):
        raise TvaError(f"{directory} holds no finished experiment: name an audit's directory, or a study's `work_dir`")
    if study not in studies and (study or len(studies) > 1):
        raise TvaError(f"name one of the studies in {directory} with --study: {suggest_name(study or '', studies)}")
    # An experiment's latest scores replace its earlier ones.
    keys = [key for name, score_keys in published if study in (None, name) for key in score_keys]
    experiments = dict(_read_evaluations(work_dir, key) for key in keys)
    return [stored for name, evaluations in experiments.items() for stored in _list_clips(name, evaluations, work_dir)]


def _read_published_scores(record_path: Path) -> tuple[str, list[str]]:
    """Return the study that a table, figure or results job belongs to, and the cache keys of its scores."""
    if "inputs" in (record := read_json(record_path)):
        return record["params"]["study"], [Path(path).parent.name for path in record["inputs"]["scores"]]
    ticket = read_json(record_path.with_name(record_path.name.replace(".record.", ".ticket.")))
    return record_path.parent.name, [Path(path).name for path in ticket["files"]["scores"]]


def _read_evaluations(work_dir: Path, key: str) -> tuple[str, list[dict[str, Any]]]:
    ticket = read_json(work_dir / "score" / key / "all.ticket.json", TICKET_VERSION)
    if "spec" in ticket:
        return ticket["spec"]["experiment"], ticket["spec"]["evaluations"]
    return ticket["settings"]["experiment"], [_migrate_trial(trial, work_dir) for trial in ticket["files"]["trials"]]


def _migrate_trial(trial: dict[str, Any], work_dir: Path) -> dict[str, Any]:
    """Convert a data set's entry in a ticket of format version 1, where only `perturb` tickets name the frames."""
    perturbations = trial["draws"][0]["conditions"][-1]["perturbations"]
    frames = read_json(next((work_dir / perturbations).glob("*.ticket.json")))["files"]["frames"]
    return {
        "dataset": trial["about"]["dataset"],
        "frames": f"extract/{Path(frames).name}",
        "replicates": trial["draws"],
    }


def _list_clips(experiment: str, evaluations: list[dict[str, Any]], work_dir: Path) -> Iterator[StoredClip]:
    for evaluation in evaluations:
        dataset, frames = evaluation["dataset"], work_dir / evaluation["frames"]
        for replicate in evaluation["replicates"]:
            for sample in map(Sample.model_validate, replicate["samples"]):
                for condition in replicate["conditions"]:
                    attack, perturbations = (
                        condition["attack"],
                        condition["perturbations"] and work_dir / condition["perturbations"],
                    )
                    if attack != BLANK:
                        yield StoredClip(experiment, dataset, attack, replicate["seed"], sample, frames, perturbations)
