from dataclasses import replace

import numpy as np
import pytest
from synthetic_results import make_attack_settings, make_classification_outcome, make_result_rows

from tva.metrics.verdict import Evidence, judge_victim
from tva.reporting.audit_summary import summarise_audit
from tva.reporting.examples import compute_margin_drop
from tva.reporting.findings import list_findings
from tva.reporting.plots import curves
from tva.reporting.verdict import describe_verdict
from tva.study.report import Figure


def make_result(attack, correct_count, defence="none", **overrides):
    attack_settings = {} if attack == "clean" else make_attack_settings() | overrides
    return make_classification_outcome(
        attack, {"net": np.arange(40) < correct_count}, settings=attack_settings, defence=defence
    )


def make_sweep(**correct_counts):
    points = [
        make_result(f"{attack}@epsilon={2**index}", count, epsilon=2**index)
        for attack, counts in correct_counts.items()
        for index, count in enumerate(counts)
    ]
    return make_result_rows([make_result("clean", 32), *points], baseline="weak")


SWEEP = make_sweep(noise=[32, 32, 31], weak=[32, 30, 17], best=[20, 16, 2])


def test_sweep_pairs_points_with_baseline_and_finds_halving_budget():
    differences = SWEEP.query("metric == 'accuracy_difference'").set_index("attack")
    assert differences.versus["best@epsilon=2"] == "weak@epsilon=2"
    assert differences.value["best@epsilon=2"] == pytest.approx((16 - 30) / 40)
    halved, others = list_findings(SWEEP)
    assert halved.endswith("80.0% is halved by best at 2/255.")
    assert others.endswith("under weak.")


def test_curves_use_epsilon_or_passes_as_x_axis():
    def get_lines(rows):
        (axes,) = curves.build(rows, Figure()).axes
        return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}

    assert get_lines(SWEEP)["best"] == [[1, 50], [2, 40], [4, 5]]
    points = [make_result(f"a@steps={steps}", count, passes=5 * steps) for steps, count in ((2, 4), (1, 8))]
    rows = make_result_rows([make_result("clean", 32), make_result("noise", 32), *points], baseline="a")
    assert get_lines(rows)["a"] == [[5, 20], [10, 10]]


def make_defended_results(**correct_counts):
    return [
        make_result(attack, count, defence)
        for defence, counts in correct_counts.items()
        for attack, count in zip(("clean", "noise", "weak", "best"), counts, strict=True)
    ]


def summarise_outcomes(outcomes, sweep):
    rows = make_result_rows(outcomes, baseline="weak")
    undefended = {outcome.attack: outcome for outcome in outcomes if outcome.defence == "none"}
    victim = judge_victim(Evidence("net", undefended, "transfer"))
    victim |= {"dataset": rows.dataset[0], "threat_model": "The threat."}
    return summarise_audit(
        [rows, sweep], {"answer": list(describe_verdict(victim)), "victims": [victim], "comparisons": []}
    )


def test_summary_uses_strongest_attack_under_each_defence():
    outcomes = make_defended_results(none=[32, 31, 12, 4], jpeg=[32, 32, 8, 30], blur=[28, 28, 24, 20])
    summary = summarise_outcomes(outcomes, SWEEP)
    assert (summary["clean"]["value"], summary["attacked"]["value"], summary["halving_budget"]) == (0.8, 0.1, 2)
    score_drop, controls, threat, _, budget, defence, detection = summary["answer"]
    assert all(f"{score} (95% confidence interval" in score_drop for score in ("80%", "10%"))
    assert summary["attacked"]["attack"] == "best" and "leaves 78%" in controls
    assert "is 2/255" in budget
    assert all(phrase in defence for phrase in ("blur helps most", "leaves 50%", "-10.0 points"))
    assert ("not measured" in detection, threat) == (True, "The threat.")


def test_defence_effective_against_only_one_attack_is_not_credited():
    summary = summarise_outcomes(
        make_defended_results(none=[32, 31, 4, 4], jpeg=[32, 32, 4, 30]), make_sweep(weak=[30, 20])
    )
    assert summary["halving_budget"] is None
    assert "No budget up to 2" in summary["answer"][4]
    assert "None of the defences" in summary["answer"][5]


def test_unlabelled_defence_is_compared_with_undefended_prediction():
    outcomes = [
        replace(result, samples=[sample.model_copy(update={"label": None}) for sample in result.samples])
        for result in make_defended_results(none=[32, 32, 12, 4], jpeg=[28, 28, 28, 28])
    ]
    rows = make_result_rows(outcomes, baseline="weak")
    agreement = rows.query("metric == 'agreement'").set_index(["defence", "attack"]).value
    assert [agreement[key] for key in [("none", "clean"), ("none", "best"), ("jpeg", "clean")]] == [1, 0.3, 0.9]
    assert "accuracy" not in set(rows.metric)


def test_margin_drop_ranks_confident_flips_first_and_clean_errors_last():
    confident, uncertain, incorrect = np.array([5.0, 0]), np.array([0.1, 0]), np.array([0, 5.0])
    cases = [(confident, incorrect), (uncertain, -uncertain), (confident, uncertain), (incorrect, 9 * incorrect)]
    drops = [compute_margin_drop(*case, label=0) for case in cases]
    assert drops == sorted(set(drops), reverse=True)
