"""Draw one experiment's rows with a built-in or custom figure kind."""

from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from pydantic import ValidationError

from tva import plugins
from tva.errors import TvaError
from tva.reporting.curves import get_swept_setting
from tva.storage.files import write_atomically
from tva.study import report
from tva.study.base import format_validation_error

STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper"),
    "font.family": "DejaVu Sans",
    "grid.color": "#e6e6e6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A `$` in a user-defined name must not start mathtext.
    "text.parse_math": False,
    # Publishers reject the default Type 3 fonts.
    "pdf.fonttype": 42,
}


def plot(rows: pd.DataFrame, kind: str | None = None, **settings: Any) -> Figure:
    """Draw the rows of `tva.evaluate`, or one experiment's rows of `results.csv`.

    `settings` are those of a config's `figure`. By default, `kind` is `curves` for a sweep and otherwise `bars`.
    """
    if len(names := rows.experiment.unique()) != 1:
        raise TvaError(f"rows must hold one experiment; got {list(names)}: select one by the column `experiment`")
    try:
        config = report.Figure(kind=kind or ("curves" if get_swept_setting(rows) else "bars"), **settings)
    except ValidationError as error:
        raise TvaError(format_validation_error(error)) from None
    with plt.rc_context(STYLE):
        return _build_figure(rows, config)


def _build_figure(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure = plugins.load_plugin(report.PLOTS, settings.kind)(rows, settings)
    if settings.title:
        figure.suptitle(settings.title, fontsize="x-large", fontweight="bold", wrap=True)
    if settings.size:
        figure.set_size_inches(settings.size)
    return figure


def write_figure(rows: pd.DataFrame, settings: report.Figure, stem: Path) -> None:
    """Write `stem` with the suffixes .png and .pdf. The same rows give the same bytes."""
    with plt.rc_context(STYLE):
        figure = _build_figure(rows, settings)
        for suffix, metadata in {"png": None, "pdf": {"CreationDate": None}}.items():
            with write_atomically(Path(f"{stem}.{suffix}")) as temporary_path:
                figure.savefig(temporary_path, dpi=150, metadata=metadata)
    plt.close(figure)
