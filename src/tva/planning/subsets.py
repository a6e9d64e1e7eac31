"""Which videos are used, where a study takes only some."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tva.datasets.manifest import Manifest, Sample, Split
from tva.storage.files import compute_digest


@dataclass(frozen=True)
class Subset:
    samples: list[Sample]
    expected: int
    """How many samples there would be with none skipped."""
    expected_by_task: dict[str, int]
    """And how many questions."""


def sample_subset(manifest: Manifest, size: int | None, seed: int, split: Split = "test") -> Subset:
    """Return a seeded subset, which any larger one contains. With questions, `size` clips are drawn for each task."""
    pool = [sample for sample in (*manifest.samples, *manifest.skipped) if sample.split == split]
    shuffled = sorted(pool, key=lambda sample: compute_digest([seed, sample.id]))
    sampled = _sample_by_task(shuffled, size) if any(sample.questions for sample in pool) else shuffled[:size]
    skipped = {sample.id for sample in manifest.skipped}
    tasks = Counter(question.task for sample in sampled for question in sample.questions)
    return Subset([sample for sample in sampled if sample.id not in skipped], len(sampled), dict(tasks))


def _sample_by_task(shuffled: list[Sample], size: int | None) -> list[Sample]:
    clips = defaultdict(list)
    for sample in shuffled:
        for task in {question.task for question in sample.questions}:
            clips[task].append(sample.id)
    chosen = {(task, clip) for task, ids in clips.items() for clip in ids[:size]}
    # In order of path, clips of one video fall into one shard, which decodes it once.
    return [
        sample.model_copy(update={"questions": questions})
        for sample in sorted(shuffled, key=lambda sample: (sample.path, sample.id))
        if (questions := tuple(question for question in sample.questions if (question.task, sample.id) in chosen))
    ]
