import io
from dataclasses import replace

import pandas as pd
from synthetic_results import make_classification_outcome, make_result_rows
from synthetic_signals import make_attack_detection_rows

from tva import plugins
from tva.reporting.findings import list_findings
from tva.reporting.tables import build_difference_table, build_table
from tva.reporting.tables._grid import render_csv
from tva.study.report import PLOTS, Figure, Table


def convert_to_frame(grid):
    return pd.read_csv(io.StringIO(render_csv(grid)))


def make_defended_rows():
    correct_counts = {"none": {"clean": 20, "mi-fgsm": 2, "tva": 4}, "temporal": {"clean": 18, "mi-fgsm": 14, "tva": 5}}
    return make_result_rows(
        [
            replace(
                make_classification_outcome(attack, {"net": [index < count for index in range(20)]}), defence=defence
            )
            for defence, attacks in correct_counts.items()
            for attack, count in attacks.items()
        ],
        baseline="mi-fgsm",
    )


def test_each_defence_has_a_block_and_table_9_joins_the_matching_one():
    table = convert_to_frame(build_table(make_defended_rows(), Table(reported="table9"))).set_index(
        ["defence", "Attack"]
    )
    assert table.filter(regex=r"accuracy \(%\): net$").squeeze().tolist() == [100, 10, 20, 90, 70, 25]
    assert table.filter(like="Avg.").squeeze().dropna().to_dict() == {
        ("temporal", "mi-fgsm"): 20.1,
        ("temporal", "tva"): 13.1,
    }
    assert convert_to_frame(build_difference_table(make_defended_rows())).filter(regex="net$").squeeze().tolist() == [
        10,
        -45,
    ]


def test_findings_credit_a_defence_only_with_a_clear_gain():
    first, *_, last = list_findings(make_defended_rows())
    assert "The strongest attack is mi-fgsm: 10.0%" in first
    assert "clean accuracy by -10.0 points" in last
    assert last.endswith("recovers points under mi-fgsm (+60.0).")


def test_article_values_join_on_detector_attack_and_injected_fraction():
    rows = make_attack_detection_rows({"reface": 9, "pgd": 9}, detectors=["drift", "default"], injected=[0.1, 1.0])
    table = convert_to_frame(build_table(rows, Table(layout="detection", reported="article")))
    table = table.set_index(["detector", "Attack", "Injected"])
    assert table["Reported in the article: Accuracy (%)"].dropna().to_dict() == {
        ("drift", "reface", "10%"): 72.3,
        ("drift", "reface", "100%"): 89.3,
        ("drift", "pgd", "100%"): 90,
    }
    assert table["ROC: AUC"]["default", "pgd", "100%"] == 1 > table["ROC: AUC"]["default", "pgd", "10%"]


def test_findings_list_missed_attacks_and_false_positive_rates():
    *_, sentence = list_findings(make_attack_detection_rows({"pgd": 9, "sly": 0}, seeds=(0, 1)))
    assert "AUC of 0.95 or more on pgd, and a lower AUC on sly (0." in sentence
    assert "with scene cuts" in sentence


def test_attack_success_rate_is_plotted_against_auc():
    rows = make_attack_detection_rows({"pgd": 9}, lengths=[2, 10], seeds=(0, 1))
    (axes,) = plugins.load_plugin(PLOTS, "detectability")(rows, Figure()).axes
    points = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert points["pgd"] == [[1, 50]]
    assert points["noise"][0][1] == 0
