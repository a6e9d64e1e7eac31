from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from synthetic_results import make_question_outcome, make_question_rows, make_result_rows

from tva.errors import TvaError
from tva.metrics.clusters import VideoClusters
from tva.metrics.questions import estimate_metrics, list_correct_answers


def score_choices(tasks, baseline=None, expected=None, **choices):
    fields = {"expected_by_task": expected} if expected else {}
    outcomes = [
        make_question_outcome(attack, tasks, {"chat": answers}, **fields) for attack, answers in choices.items()
    ]
    return make_result_rows(outcomes, baseline=baseline, protocols={"chat": "generation"}).set_index(
        ["attack", "metric", "task"]
    )


def test_an_unparsed_reply_is_incorrect_and_counted_and_tasks_have_equal_weights():
    tasks = [["many"] * 3, ["many", "few"]]
    rows = score_choices(tasks, clean=[[0, 0, 0], [-1, 0]], tva=[[0, 0, -1], [0, 2]])
    actual = rows.loc["tva"].loc[["accuracy", "unparsed", "success_rate"]]
    assert {key: (round(row.value, 3), row.n, row.expected) for key, row in actual.iterrows()} == {
        ("accuracy", ""): (0.375, 5, 5),
        ("accuracy", "many"): (0.75, 4, 4),
        ("accuracy", "few"): (0, 1, 1),
        ("unparsed", ""): (0.125, 5, 5),
        ("unparsed", "many"): (0.25, 4, 4),
        ("unparsed", "few"): (0, 1, 1),
        ("success_rate", ""): (0.667, 4, 5),
        ("success_rate", "many"): (0.333, 3, 4),
        ("success_rate", "few"): (1, 1, 1),
    }
    assert set(actual.protocol) == {"generation"}
    assert tuple(rows.loc["tva", "psnr", ""][["n", "expected", "protocol"]]) == (2, 2, "")


def test_skipped_and_undefined_tasks_stay_in_the_rows_and_out_of_the_mean():
    expected = {"skipped": 7, "hard": 1, "easy": 3}
    rows = score_choices([["hard"], ["easy"], ["easy"]], None, expected, clean=[[1], [0], [0]], tva=[[1], [0], [1]])
    rates = rows.loc["tva"].loc["success_rate"]
    np.testing.assert_array_equal(rates.value, [0.5, np.nan, np.nan, 0.5])
    assert (list(rates.n), list(rates.expected)) == ([2, 0, 0, 2], [11, 7, 1, 3])
    assert np.isnan(score_choices([["hard"]], clean=[[-1]], tva=[[0]]).value["tva", "success_rate", ""])


def test_questions_about_one_clip_with_equal_answers_add_no_precision():
    answers = np.arange(30) % 3
    once, fivefold = (
        score_choices([["task"] * count] * 30, clean=np.repeat(answers[:, None], count, 1)).loc["clean"]
        for count in (1, 5)
    )
    pd.testing.assert_frame_equal(once[["value", "ci_low", "ci_high"]], fivefold[["value", "ci_low", "ci_high"]])
    assert set(fivefold.n) == {150}


def test_the_paired_interval_agrees_with_scipys_bootstrap_of_clips():
    rng = np.random.default_rng(0)
    clean, base = rng.random((2, 300, 2)) < rng.random((300, 1))
    tva = base & (rng.random((300, 1)) < 0.7)
    rows = score_choices([["a", "b"]] * 300, "base", clean=1 - clean, base=1 - base, tva=1 - tva)

    def compute_difference(clips):
        return np.mean([(base ^ tva)[clips, task][clean[clips, task]].mean() for task in (0, 1)])

    low, high = stats.bootstrap(
        [np.arange(300)], compute_difference, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    row = rows.loc["tva", "success_rate_difference", ""]
    assert row.value == pytest.approx(compute_difference(np.arange(300)))
    assert (row.ci_low, row.ci_high) == pytest.approx((low, high), abs=(high - low) / 10)


def test_tasks_with_one_question_keep_their_sampling_error():
    """No task has a variance within it."""
    row = score_choices([[f"task{index}"] for index in range(40)], clean=np.arange(40)[:, None] % 2).loc[
        "clean", "accuracy", ""
    ]
    assert row.interval == "wilson"
    assert 0.3 < row.ci_low < row.value == 0.5 < row.ci_high < 0.7


QUESTION = st.tuples(st.sampled_from("abc"), st.integers(-1, 2), st.integers(-1, 2))


@given(st.lists(st.lists(QUESTION, min_size=1, max_size=3), min_size=1, max_size=6))
def test_rates_equal_a_direct_count(clips):
    tasks, clean, tva = ([[question[index] for question in clip] for clip in clips] for index in range(3))
    values = score_choices(tasks, clean=clean, tva=tva).value
    flat = pd.DataFrame([question for clip in clips for question in clip], columns=["task", "clean", "tva"])
    events = {"accuracy": flat.tva == 0, "unparsed": flat.tva < 0, "success_rate": (flat.tva != 0)[flat.clean == 0]}
    for metric, occurred in events.items():
        assert values["tva", metric, ""] == pytest.approx(occurred.groupby(flat.task).mean().mean(), nan_ok=True)


def make_unlabelled_outcome(attack, choices, **fields):
    outcome = make_question_outcome(attack, [["task", "task"]] * len(choices), {"chat": choices}, **fields)
    for index, sample in enumerate(outcome.samples):
        questions = tuple(question.model_copy(update={"answer": None}) for question in sample.questions)
        outcome.samples[index] = sample.model_copy(update={"questions": questions})
    return outcome


def test_questions_without_answers_are_scored_by_agreement_with_parsed_clean_answers():
    clean = make_unlabelled_outcome("clean", [[1, 2], [-1, 0]])
    attacked = make_unlabelled_outcome("tva", [[1, 0], [-1, -1]])
    rows = make_result_rows([clean, attacked], protocols={"chat": "generation"})
    values = rows[rows.task == ""].set_index(["attack", "metric"]).value
    assert "accuracy" not in set(rows.metric)
    assert [values["clean", "agreement"], values["tva", "agreement"]] == [0.75, 0.25]
    assert values["tva", "success_rate"] == pytest.approx(2 / 3)

    reordered = replace(clean, samples=clean.samples[::-1], predictions={"chat": clean.predictions["chat"][::-1]})
    correct = list_correct_answers(attacked, reordered, "chat")
    assert {video: values.tolist() for video, values in correct.items()} == {"v000": [True, False], "v001": [False] * 2}


def test_agreement_under_a_defence_is_with_the_undefended_answers():
    undefended = make_unlabelled_outcome("clean", [[1, 2], [0, 0]])
    defended = make_unlabelled_outcome("clean", [[1, 0], [0, 0]], defence="jpeg")
    arguments = defended, defended, "chat", VideoClusters(defended.ids)
    metric, _, estimate = next(estimate_metrics(*arguments, undefended))
    assert (metric, estimate.value) == ("agreement", 0.75)
    with pytest.raises(TvaError, match="defence='jpeg'"):
        next(estimate_metrics(*arguments))


def test_blank_video_has_a_success_rate_but_no_budget():
    rows = make_question_rows({"tva": 0.4}, victims=("one", "other"), seeds=(0, 1))
    blank = rows[rows.attack == "blank"]
    assert blank[["epsilon", "max_linf"]].isna().all(axis=None)
    pooled = blank[blank.seed.isna() & (blank.victim == "average") & (blank.metric == "success_rate")]
    assert dict(zip(pooled.task, pooled.value, strict=True)) == dict.fromkeys(["", "count", "order"], 0.875)


@pytest.mark.parametrize(
    ("choices", "expected", "message"),
    [
        ([[0, 0]], None, "one answer for each question"),
        ([[3]], None, "chose option 3"),
        ([[np.nan]], None, "chose option nan"),
        ([[0]], {"other": 1}, "not an expected one"),
    ],
)
def test_answers_that_do_not_match_their_questions_are_rejected(choices, expected, message):
    with pytest.raises(TvaError, match=message):
        score_choices([["task"]], None, expected, clean=choices)
