import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tva.victims.detection.selection import apply_soft_nms
from tva.victims.detection.windows import Timeline, list_window_starts, sample_window

seeds = st.integers(0, 2**32)


def apply_naive_soft_nms(rows, sigma, min_score):
    """Bodla et al.'s algorithm, over all classes at once."""
    pending, selected = [list(row) for row in rows], []
    while pending:
        best = max(pending, key=lambda row: row[2])
        selected.append(best)
        pending.remove(best)
        for row in [row for row in pending if row[3] == best[3]]:
            intersection = max(0, min(row[1], best[1]) - max(row[0], best[0]))
            row[2] *= math.exp(-((intersection / (row[1] - row[0] + best[1] - best[0] - intersection)) ** 2) / sigma)
            if row[2] < min_score:
                pending.remove(row)
    return np.reshape(selected, (-1, 4))


@given(seeds, st.integers(0, 60), st.sampled_from([0.3, 0.7]), st.sampled_from([0, 0.05]), st.integers(1, 80))
def test_soft_nms_equals_the_naive_algorithm(seed, count, sigma, min_score, limit):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 20, count)
    rows = np.column_stack([starts, starts + rng.uniform(1, 9, count), rng.random(count), rng.integers(3, size=count)])
    actual = apply_soft_nms(rows, sigma=sigma, min_score=min_score, limit=limit)
    np.testing.assert_allclose(actual, apply_naive_soft_nms(rows, sigma, min_score)[:limit], rtol=1e-4)


@given(st.integers(1, 400), st.sampled_from([2, 16, 64]))
def test_windows_cover_the_video_and_stay_inside_it(steps, window):
    covered = {step for start in list_window_starts(steps, window) for step in range(start, start + window)}
    assert covered == set(range(max(steps, window)))


@given(seeds)
def test_a_training_window_contains_most_of_an_action(seed):
    actions = np.array([[100.0, 120.0, 3]])
    span, visible = sample_window(200, 32, actions, 0.75, np.random.default_rng(seed))
    start, end = max(100, span.start), min(120, span.stop)
    assert span.stop - span.start == 32 and end - start >= 15
    assert visible.tolist() == [[start - span.start, end - span.start, 3]]


def test_timeline_follows_a_variable_frame_rate():
    timeline = Timeline(np.array([0, 1, 1.5, 3.5]), duration=4.5)
    steps, seconds = [0, 0.5, 1.5, 2.25, 3.25], [0, 0.5, 1.25, 2, 4]
    np.testing.assert_allclose(timeline.to_seconds(steps), seconds)
    np.testing.assert_allclose(timeline.to_steps(seconds), steps)
    np.testing.assert_allclose(timeline.to_seconds([-3, 99]), [0, 4.5])
