"""Write the study's HTML report."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tva.attacks.storage import read_perturbed_frames
from tva.datasets.manifest import Sample, get_sample_path
from tva.jobspec import Condition, ExampleCandidates, PageSpec
from tva.reporting.audit_summary import summarise_audit
from tva.reporting.examples import (
    ANIMATION_FRAME_COUNT,
    STRIP_FRAME_COUNT,
    VideoExample,
    compute_margin_drop,
    select_frames,
)
from tva.reporting.page import PageSection, write_page
from tva.steps.common.context import JobContext
from tva.steps.common.predictions import read_prediction, read_replies
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.scores import read_scores
from tva.storage.files import read_json, write_json
from tva.video import clip

MAX_EXAMPLES = 3


def select_examples(candidates: ExampleCandidates, work_dir: Path, *, worst_first: bool) -> Iterator[VideoExample]:
    def read_outputs(read: Callable[[Path, Sample], Any], condition: Condition, sample: Sample) -> dict[str, Any]:
        # A verifier's prediction is about a pair of clips, so one clip has none to show.
        predictions = [] if candidates.task == "verification" else condition.predictions
        return {victim: read(work_dir / directory, sample) for victim, directory in predictions}

    def measure_damage(pair: tuple[Sample, Condition]) -> float:
        if not worst_first:
            return 0
        sample, attacked = pair
        before, after = (read_outputs(read_prediction, condition, sample) for condition in (candidates.clean, attacked))
        return sum(compare_outputs(victim, before[victim], after[victim], sample) for victim in before)

    def compare_outputs(victim: str, before: np.ndarray, after: np.ndarray, sample: Sample) -> float:
        if sample.questions:
            return float((before != after).sum())
        if victim in candidates.multi_label_victims:
            return float(((before > 0) != (after > 0)).sum())
        return compute_margin_drop(before, after, sample.label)

    pairs = [
        max(((sample, attacked) for attacked in candidates.attacked), key=measure_damage)
        for sample in candidates.samples
    ]
    frame_count = ANIMATION_FRAME_COUNT if worst_first else STRIP_FRAME_COUNT
    for sample, attacked in sorted(pairs, key=measure_damage, reverse=True)[:MAX_EXAMPLES]:
        clean = clip.read_frames(get_sample_path(work_dir / candidates.frames, sample, ""))
        adversarial = read_perturbed_frames(get_sample_path(work_dir / str(attacked.perturbations), sample), clean)
        yield VideoExample(
            dataset=candidates.dataset,
            attack=attacked.attack,
            sample=sample,
            classes=candidates.classes,
            multi_label_victims=candidates.multi_label_victims,
            clean_frames=select_frames(clean, frame_count),
            adversarial_frames=select_frames(adversarial, frame_count),
            clean_predictions=read_outputs(read_prediction, candidates.clean, sample),
            attacked_predictions=read_outputs(read_prediction, attacked, sample),
            clean_replies=read_outputs(read_replies, candidates.clean, sample),
            attacked_replies=read_outputs(read_replies, attacked, sample),
        )


def main(spec: PageSpec, job: JobContext) -> Metrics:
    sections = [
        PageSection(
            name=section.name,
            title=section.title,
            rows=read_scores(section.score_directory),
            table=section.table,
            figures=[spec.report_directory / "figures" / f"{section.name}.png"] if section.has_figure else [],
        )
        for section in spec.sections
    ]
    answer = []
    if spec.verdict:
        summary = summarise_audit([section.rows for section in sections], read_json(spec.verdict))
        write_json(summary_path := spec.report_directory / "summary.json", summary)
        job.add_required_paths(summary_path)
        answer = summary["answer"]
    examples = [
        example
        for candidates in spec.examples
        for example in select_examples(candidates, spec.work_dir, worst_first=bool(answer))
    ]
    path = spec.report_directory / "index.html"
    write_page(path, study=spec.study, setup=spec.setup, sections=sections, examples=examples, audit_answer=answer)
    job.add_required_paths(path)
    return {"bytes": path.stat().st_size}


if __name__ == "__main__":
    run_step(main, PageSpec)
