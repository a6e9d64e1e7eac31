"""Settings of an experiment's table and figure."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tva import plugins
from tva.study.base import BaseConfig

# Plugin packages.
LAYOUTS, PLOTS = "tva.reporting.tables", "tva.reporting.plots"
_REPORTED_LAYOUTS = {
    "table1": "scores",
    "table4": "ablation",
    "table9": "scores",
    "article": "detection",
    "table10": "cost",
    **dict.fromkeys(["table5", "table6"], "seeds"),
    **dict.fromkeys(["table2", "table3", "table7", "table8"], "tasks"),
}

PaperTable = Literal[
    "table1", "table2", "table3", "table4", "table5", "table6", "table7", "table8", "table9", "table10", "article"
]
PaletteName = Literal[
    "colorblind", "deep", "muted", "pastel", "bright", "dark", "husl", "tab10", "tab20", "Set1", "Set2", "Set3",
    "Dark2", "Paired", "viridis", "magma", "cividis", "rocket", "mako", "flare", "crest",
]  # fmt: skip
Colours = Annotated[tuple[Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")], ...], Field(min_length=1)]
Inches = Annotated[float, Field(ge=2, le=40)]


class Table(BaseConfig):
    layout: Literal["scores", "ablation", "seeds", "tasks", "cost", "detection"] = "scores"
    """`scores`: by victim; `ablation`: with each attack's losses; `seeds`: mean ± standard deviation;
    `tasks`: by task; `cost`: passes and time; `detection`: attack detection metrics."""
    reported: PaperTable | None = None
    """The paper's table whose values go alongside, in columns labelled as reported; `article` is the one on drift."""

    @property
    def shows_detection(self) -> bool:
        return self.layout == "detection"

    @model_validator(mode="after")
    def _check_reported_layout(self) -> Self:
        if self.reported and self.layout != _REPORTED_LAYOUTS[self.reported]:
            expected = _REPORTED_LAYOUTS[self.reported]
            raise ValueError(f"`reported: {self.reported}` needs `layout: {expected}`, got `layout: {self.layout}`")
        return self


class Figure(BaseConfig):
    kind: str = "bars"
    """A built-in kind such as `bars`, or a custom `module:function` that takes `(rows, settings)`."""
    title: str = Field("", max_length=200)
    """Text above the figure."""
    palette: PaletteName | Colours = "colorblind"
    """A seaborn palette, or a list of colours such as "#0173b2"."""
    size: tuple[Inches, Inches] | None = None
    """Width and height in inches; by default, fitted to the content."""

    @property
    def shows_detection(self) -> bool:
        return self.kind in ("roc", "detectability", "sweep")

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        plugins.get_module_name(PLOTS, kind)
        return kind
