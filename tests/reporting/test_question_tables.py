import re

import numpy as np
import pandas as pd
import pytest
from synthetic_results import (
    make_attack_settings,
    make_classification_rows,
    make_question_outcome,
    make_question_rows,
    make_result_rows,
)

from tva.errors import TvaError
from tva.reporting.findings import list_findings
from tva.reporting.reported import load_remark, load_reported
from tva.reporting.tables import write_table
from tva.study.report import Table

MVBENCH = [task for task in load_reported("table7").task if task]
SEED_BENCH = ("action_recognition", "action_prediction", "procedure_understanding")


@pytest.fixture
def render_table(tmp_path):
    def render_table(rows, layout="tasks", **table):
        write_table(rows, Table(layout=layout, **table), tmp_path / "table")
        markdown, latex = ((tmp_path / f"table.{suffix}").read_text() for suffix in ("md", "tex"))
        return pd.read_csv(tmp_path / "table.csv"), markdown, latex

    return render_table


def test_tasks_show_the_controls_and_never_mark_one_as_the_strongest(render_table):
    csv, markdown, latex = render_table(make_question_rows({"mi-fgsm": 0.6, "tva": 0.4}, seeds=(0, 1)))
    assert list(csv.Task) == ["count", "order", "Avg.", "Unparsed replies"]
    assert list(csv.Questions[:3]) == ["20 of 20", "20 of 20", "40 of 40"]
    values = csv[["Accuracy (%): clean", *(f"Success rate (%): {name}" for name in ("noise", "blank", "tva"))]]
    assert values[2:].to_numpy().tolist() == [[80, 6.25, 87.5, 50], [0, 0, 0, 5]]
    assert re.findall(r"\*\*(.*?)\*\*", markdown) == re.findall(r"textbf{(.*?)}", latex) == ["50.00"] * 3
    for text in (csv.Note[0], markdown, latex):
        assert all(fact in text for fact in ("40 of 40 questions", "by generation", "= 8/255 (", "surrogate tiny"))


def test_skipped_task_shows_expected_count(render_table):
    fields = {"expected_by_task": {"pose": 200, "count": 2}}
    outcomes = [
        make_question_outcome(name, [["count"]], {"chat": [[choice]]}, **fields)
        for choice, name in enumerate(["clean", "tva"])
    ]
    csv, markdown, _ = render_table(make_result_rows(outcomes))
    assert list(csv.Questions[:3]) == ["0 of 200", "1 of 2", "1 of 202"]
    assert "Tasks with a success rate: 1 of 2" in markdown and "undefined" in markdown


def test_table_2_shows_ten_tasks_and_averages_all(render_table):
    rows = make_question_rows({"tva": 0.4}, sorted(MVBENCH))
    excerpt, full_table = (render_table(rows, reported=name)[0].set_index("Task") for name in ("table2", "table7"))
    assert (len(excerpt), list(full_table.index[:20])) == (12, MVBENCH)
    pd.testing.assert_frame_equal(excerpt, full_table.loc[excerpt.index])
    reported = excerpt["Reported in the paper, LanguageBind to Video-LLaVA (%): tva"]
    assert (reported["state_change"], reported["Avg."], excerpt.Questions["Avg."]) == (20, 42.10, "400 of 400")


def test_table_3_matches_victims_by_name(render_table):
    rows = pd.concat(
        make_question_rows({"tva": 0.4}, SEED_BENCH, [victim], dataset=f"seed-{victim}", surrogate=f"tower of {victim}")
        for victim in ("llava-video", "custom", "VideoChat2")
    )
    csv, markdown, latex = render_table(rows, reported="table3")
    means = csv[csv.Task == "Avg."].fillna(0)
    columns = ["Surrogate", "Reported in the paper (%): tva", "Reported in the paper (%): anyattack"]
    assert means[columns].to_numpy().tolist() == [
        ["tower of llava-video", 61.39, 33.66],
        ["tower of custom", 0, 0],
        ["tower of VideoChat2", 48.42, 0],
    ]
    heading = "Surrogate: tower of custom; Victim: custom; Protocol: generation"
    assert markdown.count(heading) == latex.count(heading) == 1


def test_reported_averages_match_their_rows_or_have_a_remark():
    mismatches = {}
    for name in ("table3", "table7", "table8"):
        for victim, block in load_reported(name).groupby("victim"):
            values = block.set_index("task").select_dtypes("number")
            means = values.drop(index="").mean()
            mismatches |= {
                (name, victim, key): mean for key, mean in means[abs(means - values.loc[""]) > 0.011].items()
            }
    assert {key[0] for key in mismatches} == {"table3", "table7"}
    for (name, _, attack), mean in mismatches.items():
        assert f"{mean:.2f}" in load_remark(name) or (name == "table7" and attack not in ("tva", "i-fgsm"))


def test_reported_tasks_match_mvbench(shared):
    assert set(MVBENCH) == {path.stem for path in (shared / "data/annotations/mvbench/json").glob("*.json")}


@pytest.mark.parametrize("victims", [{}, {"chat": [[0], [1]]}])
def test_cost_needs_no_victim(render_table, victims):
    fields = {"settings": make_attack_settings() | {"passes": 100}, "metrics": {"seconds": [2, 5], "max_linf": [8, 8]}}
    rows = make_result_rows(
        [
            make_question_outcome("clean", [["a"]] * 2, victims),
            make_question_outcome("sim", [["a"]] * 2, victims, **fields),
        ]
    )
    csv = render_table(rows, "cost", reported="table10")[0]
    actual = csv.filter(regex="^Attack|(clip|step)$")
    assert actual.to_numpy().tolist() == [["sim", 100, 3.5, 5, 44]]
    assert "2 of 2" in csv.Note[0] and bool(list_findings(rows)) == bool(victims)


def test_the_scores_layout_shows_means_over_tasks(render_table):
    csv = render_table(make_question_rows({"tva": 0.4}, victims=("one", "other")), "scores")[0].set_index("Attack")
    actual = csv[[f"clips, {name} (%): Avg." for name in ("accuracy", "success rate", "unparsed replies")]]
    np.testing.assert_array_equal(actual, [[80, np.nan, 0], [75, 6.25, 0], [10, 87.5, 0], [40, 50, 5]])


def test_findings_treat_blank_video_as_control():
    ranking, rates, unparsed, paired = list_findings(
        make_question_rows({"mi-fgsm": 0.7, "tva": 0.2}, baseline="mi-fgsm")
    )
    assert ranking.endswith("75.0% under random noise and 10.0% on blank video. The strongest attack is tva: 20.0%.")
    controls = "6.2% under random noise and 87.5% on blank video"
    assert rates == f"The highest attack success rate is 75.0% (tva), against {controls}."
    assert "5.0% under mi-fgsm" in unparsed and paired.startswith("tva beats mi-fgsm: -50.0 points")


def test_names_in_headings_are_escaped(render_table):
    name = "=a|b\n<i>\\input{x}"
    csv, markdown, latex = render_table(make_question_rows({"tva": 0.4}, [name], [name], dataset=name, surrogate=name))
    assert not any(str(text).startswith("=") for text in csv.to_numpy().flat)
    assert "<i>" not in markdown and r"\input" not in latex


def test_tasks_need_questions(render_table):
    with pytest.raises(TvaError, match="'clips' has none"):
        render_table(make_classification_rows({"tva": 0.5}))
