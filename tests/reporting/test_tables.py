import re
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from synthetic_results import (
    make_attack_settings,
    make_classification_outcome,
    make_classification_rows,
    make_detection_rows,
    make_result_rows,
)

from tva import plugins
from tva.reporting.findings import list_findings
from tva.reporting.reported import load_reported
from tva.reporting.tables import build_table, write_table
from tva.study.report import LAYOUTS, Table


@pytest.fixture
def render_table(tmp_path):
    def render_table(rows, **table):
        write_table(rows, Table(**table), tmp_path / "t0.5")
        markdown, latex = ((tmp_path / f"t0.5.{suffix}").read_text() for suffix in ("md", "tex"))
        return pd.read_csv(tmp_path / "t0.5.csv", index_col="Attack"), markdown, latex

    return render_table


def test_config_accepts_exactly_the_layout_plugins():
    assert sorted(get_args(Table.model_fields["layout"].annotation)) == plugins.list_plugins(LAYOUTS)


def test_scores_keep_their_order_and_context_and_mark_the_strongest(render_table):
    rows = make_classification_rows({"tva": 0.45, "mi-fgsm": 0.1}).assign(expected=42)
    csv, markdown, latex = render_table(rows)
    assert list(csv.index) == ["clean", "noise", "tva", "mi-fgsm"]
    assert list(csv["clips, accuracy (%): Avg."]) == [90, 85, 45, 10]
    assert csv.loc["tva", "clips, success rate (%): linear"] == 50
    assert csv.loc["tva", "clips, quality: PSNR (dB)"] == 32
    assert (
        re.findall(r"\*\*(.*?)\*\*", markdown) == re.findall(r"textbf{(.*?)}", latex) == 3 * ["10.00"] + 3 * ["88.89"]
    )
    for text in (csv.Note["tva"], markdown, latex):
        assert all(fact in text for fact in ("40 of 42", "8/255", "surrogate tiny", "Generated data."))


def test_undefined_rates_and_wilson_intervals_are_marked(render_table):
    _, markdown, _ = render_table(
        make_result_rows([make_classification_outcome(attack, {"net": [0, 0]}) for attack in ("clean", "tva")])
    )
    assert re.search(r"\| +undefined \|", markdown)
    assert "[0.00, 65.76]" in markdown


def test_victims_and_metrics_are_per_data_set(render_table):
    csv, *_ = render_table(
        pd.concat([make_classification_rows({"tva": 0.5}), make_detection_rows({"bsr": 0.5}, dataset="long")])
    )
    assert list(csv["long, average mAP (%): AdaTAD"].notna()) == [True, True, False, True]
    assert "long, average mAP (%): linear" not in csv


def test_seeds_layout_shows_mean_and_sample_standard_deviation(render_table):
    rows = make_result_rows(
        [
            make_classification_outcome("clean", {"net": np.arange(10) < count}, seed)
            for seed, count in enumerate([2, 4, 9])
        ]
    )
    assert "50.00 ± 36.06" in render_table(rows, layout="seeds")[1]


def test_ablation_joins_reported_values_on_losses_and_momentum(render_table):
    variants = {
        "first": make_attack_settings(("l1", "tc"), momentum=0),
        "second": make_attack_settings(("l1", "bicon")),
        "new": make_attack_settings(["tc"]),
    }
    rows = make_detection_rows(dict.fromkeys(variants, 0.5), attack_settings=variants)
    csv = render_table(rows, layout="ablation", reported="table4")[0].astype(object).fillna(0)
    actual = csv[["Base", "L1", "Bi-con", "TC", "Reported in the paper on THUMOS14 (%): Avg."]]
    assert actual.loc[["noise", *variants]].to_numpy().tolist() == [
        [0, 0, 0, 0, 0],
        ["I-FGSM", "✓", 0, "✓", 9.90],
        ["MI-FGSM", "✓", "✓", 0, 1.42],
        ["MI-FGSM", 0, 0, "✓", 0],
    ]


def test_reported_columns_follow_the_matching_data_set():
    rows = pd.concat([make_detection_rows({"tva": 0.5}, dataset=name) for name in ("charades", "custom")])
    groups = build_table(rows, Table(reported="table1")).groups[1:]
    assert [group[0].group.split(",")[0] for group in groups] == [
        "charades",
        "Reported in the paper on Charades (%)",
        "custom",
    ]
    assert [cell.text for cell in groups[1][0].cells] == ["30.36", "", "2.84"]


def test_reported_averages_match_their_rows():
    """Guards against a mistyped value. The exceptions are errors in the paper, and its Table 9 has one decimal."""
    mismatches = {
        (name, row.dataset, row.get("attack"))
        for name in ("table1", "table4", "table5", "table6", "table9")
        for _, row in load_reported(name).iterrows()
        if abs(row["ActionFormer":"AdaTAD"].mean() - row["Avg."]) > (0.051 if name == "table9" else 0.011)
    }
    assert mismatches == {("table1", "THUMOS14", "clean"), ("table5", "THUMOS14", "clean")}


def test_names_are_escaped(render_table):
    name = "=a|b\n<i>\\input{x}_$%&[y]"
    csv, markdown, latex = render_table(make_classification_rows({name: 0.5}, victims=[name], dataset=name, note=name))
    assert not any(text.startswith("=") for text in [*csv.index, *csv.columns, *csv.Note])
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines()[:5]} == {6}
    assert "<i>" not in markdown and r"\input" not in latex
    assert r"=a\textbar{}b \textless{}i\textgreater{}\textbackslash{}input\{x\}\_\$\%\&{[}y{]} &" in latex


@pytest.mark.parametrize(
    ("accuracy", "verdict", "strongest"),
    [(0.1, "beats", "is tva:"), (0.4, "ties with", "are mi-fgsm and tva:"), (0.7, "loses to", "is mi-fgsm:")],
)
def test_findings_give_tvas_verdict(accuracy, verdict, strongest):
    ranking, paired, others = list_findings(
        make_classification_rows({"mi-fgsm": 0.4, "tva": accuracy, "bsr": 0.8}, baseline="mi-fgsm")
    )
    assert "90.0% on clean video and 85.0% under random noise" in ranking and strongest in ranking
    assert paired.startswith(f"tva {verdict} mi-fgsm: {100 * (accuracy - 0.4):+.1f} points")
    assert others == "mi-fgsm beats bsr."


def test_findings_name_a_stronger_attack_that_is_not_the_baseline():
    sentences = list_findings(make_classification_rows({"mi-fgsm": 0.6, "tva": 0.3, "ftm": 0.1}, baseline="mi-fgsm"))
    assert sentences[-1] == "By score alone, tva (30.0%) is no stronger than ftm (10.0%)."


def test_findings_name_a_victim_on_which_tva_loses():
    counts = {"clean": (40, 40), "base": (40, 10), "tva": (0, 20)}
    outcomes = [
        make_classification_outcome(name, {"a": np.arange(40) < a, "b": np.arange(40) < b})
        for name, (a, b) in counts.items()
    ]
    assert re.fullmatch(
        r"tva beats base: .* It loses on b\.", list_findings(make_result_rows(outcomes, baseline="base"))[1]
    )


def test_findings_name_no_strongest_attack_if_none_beats_noise():
    (sentence,) = list_findings(make_classification_rows({"tva": 0.85}))
    assert sentence.endswith("No attack brings it lower.")
