from hypothesis import given
from hypothesis import strategies as st

from tva.datasets.manifest import Manifest, Question, Sample
from tva.planning.subsets import sample_subset


def clip(number, tasks=()):
    questions = [Question(id=f"{number}{task}", task=task, text="", options=("a",), answer=0) for task in tasks]
    return Sample(id=str(number), path="", split="test", questions=questions)


@given(st.integers(1, 30), st.integers(0, 30), st.integers(0, 99))
def test_a_larger_subset_starts_with_the_smaller_whatever_the_manifest_s_order(size, more, seed):
    clips = [clip(number) for number in range(40)]
    smaller = sample_subset(Manifest(classes=(), samples=clips), size, seed).samples
    larger = sample_subset(Manifest(classes=(), samples=clips[::-1]), size + more, seed).samples
    assert larger[:size] == smaller
    assert len(smaller) == size


def test_each_task_draws_its_own_clips_and_skipped_ones_are_counted_not_replaced():
    clips = [clip(number, "ab" if number < 10 else "a") for number in range(40)]
    whole = sample_subset(Manifest(classes=(), samples=clips), 5, seed=0)
    assert whole.expected_by_task == {"a": 5, "b": 5}
    lost = clips.pop(int(whole.samples[0].id))
    partial = sample_subset(Manifest(classes=(), samples=clips, skipped=[lost]), 5, seed=0)
    assert (partial.samples, partial.expected_by_task) == (whole.samples[1:], whole.expected_by_task)
