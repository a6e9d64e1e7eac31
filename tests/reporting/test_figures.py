import pandas as pd
import pytest
import seaborn as sns
from matplotlib import figure as mpl_figure
from PIL import Image
from pydantic import ValidationError
from synthetic_results import make_attack_settings, make_classification_rows, make_detection_rows, make_question_rows
from synthetic_signals import make_attack_detection_rows

from tva import plugins
from tva.errors import TvaError
from tva.reporting.figures import write_figure
from tva.study.report import PLOTS, Figure, PaletteName, Table

INVALID_MATHTEXT = r"$\frac$"


def build_figure(rows, kind):
    return plugins.load_plugin(PLOTS, kind)(rows, Figure(kind=kind))


def get_texts(labels):
    return [label.get_text() for label in labels]


def build_custom_plot(rows, settings):
    figure = mpl_figure.Figure()
    figure.subplots().plot(rows.value)
    return figure


@pytest.mark.parametrize("kind", [*plugins.list_plugins(PLOTS), "test_figures:build_custom_plot"])
def test_every_kind_is_written_with_requested_style(kind, tmp_path, monkeypatch, request):
    monkeypatch.syspath_prepend(request.path.parent)
    make_rows = make_question_rows if kind == "heatmap" else make_classification_rows
    rows = make_rows({INVALID_MATHTEXT: 0.5}, victims=[INVALID_MATHTEXT], seeds=(0, 1))
    if Figure(kind=kind).shows_detection:
        rows = make_attack_detection_rows(
            {INVALID_MATHTEXT: 1}, detectors=[INVALID_MATHTEXT], injected=(0.5, 1), seeds=(0, 1)
        )
    rows.loc[rows.attack == INVALID_MATHTEXT, ["temperature", "final_temperature"]] = 0.1
    write_figure(rows, Figure(kind=kind, title=INVALID_MATHTEXT, palette=["#112233"], size=(6, 4)), tmp_path / "f0.5")
    assert Image.open(tmp_path / "f0.5.png").size == (900, 600)
    assert (tmp_path / "f0.5.pdf").read_bytes().startswith(b"%PDF")


def test_figure_files_are_deterministic(tmp_path):
    rows = make_classification_rows({"tva": 0.5}, victims=["net"])
    for name in "ab":
        write_figure(rows, Figure(), tmp_path / name)
    for suffix in ("png", "pdf"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


def test_bars_show_score_and_confidence_interval_per_attack():
    rows = make_classification_rows({"9": 0.5, "10": 0}, victims=["net"])
    figure = build_figure(pd.concat([rows, make_detection_rows({"tva": 0.5}, dataset="long")]), "bars")
    assert [axes.get_title() for axes in figure.axes] == ["net", "ActionFormer", "AdaTAD", "Avg."]
    axes = figure.axes[0]
    assert get_texts(axes.get_yticklabels()) == ["clean", "noise", "9", "10"]
    assert [bar.get_width() for bar in sorted(axes.patches, key=lambda bar: bar.get_y())] == [90, 85, 50, 0]
    intervals = [segment[:, 0] / 100 for segment in axes.collections[0].get_segments()]
    assert rows[rows.metric == "accuracy"][["ci_low", "ci_high"]].to_numpy() == pytest.approx(pd.DataFrame(intervals))


def test_bars_show_the_mean_over_tasks_beside_all_controls():
    (axes,) = build_figure(make_question_rows({"tva": 0.4}), "bars").axes
    assert get_texts(axes.get_yticklabels()) == ["clean", "noise", "blank", "tva"]
    assert [bar.get_width() for bar in sorted(axes.patches, key=lambda bar: bar.get_y())] == [80, 75, 10, 40]


def test_heatmap_has_a_cell_per_defined_rate():
    rows = make_question_rows({"tva": 0.4}, tasks=("z", "a"))
    rows.loc[(rows.task == "z") & (rows.metric == "success_rate"), "value"] = [0.07, float("nan"), 0.33]
    axes, _ = build_figure(pd.concat([rows, make_detection_rows({"tva": 0.5}, dataset="long")]), "heatmap").axes
    assert get_texts(axes.get_xticklabels()) == ["noise", "blank", "tva"]
    assert get_texts(axes.get_yticklabels()) == ["z", "a", "Avg."]
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert [[cells.get((x + 0.5, y + 0.5)) for x in range(3)] for y in range(2)] == [
        ["7", None, "33"],
        ["6", "88", "50"],
    ]


def test_temperatures_descend_and_annealed_schedule_is_last():
    variants = {str(value): make_attack_settings(["bicon"], temperature=value) for value in (0.01, [0.1, 0.01], 1, 0.1)}
    rows = make_detection_rows(dict.fromkeys(variants, 0.5), victims=["net"], attack_settings=variants)
    (axes,) = build_figure(rows, "temperature").axes
    assert get_texts(axes.get_xticklabels()) == ["1", "0.1", "0.01", "0.1→0.01"]
    scores = 100 * rows[rows.metric == "average_map"].set_index("attack").value
    lines = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert lines["fixed temperature"] == list(scores[["1", "0.1", "0.01"]])
    assert (lines["clean"][0], lines["noise"][0]) == (scores["clean"], scores["noise"])


@pytest.mark.parametrize("kind", ["temperature", "gradients", "heatmap"])
def test_figure_without_required_metric_raises(kind):
    with pytest.raises(TvaError, match=f"`{kind}` figure needs"):
        build_figure(make_detection_rows({"tva": 0.5}), kind)


def test_every_palette_name_is_valid_in_seaborn():
    assert all(len(sns.color_palette(name, 3)) == 3 for name in PaletteName.__args__)


@pytest.mark.parametrize(
    ("config_class", "values", "message"),
    [
        (Figure, {"kind": "bar"}, "did you mean 'bars'"),
        (Figure, {"palette": "colourblind"}, "colorblind"),
        (Figure, {"palette": ["red"]}, "pattern"),
        (Figure, {"size": [600, 400]}, "less than or equal"),
        (Table, {"reported": "table4"}, "layout: ablation"),
    ],
)
def test_invalid_settings_are_rejected(config_class, values, message):
    with pytest.raises(ValidationError, match=message):
        config_class(**values)
