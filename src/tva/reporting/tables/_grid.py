"""A table's cells and columns, and their rendering as CSV, Markdown and LaTeX."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import pandas as pd
from tabulate import tabulate

from tva.metrics.results import escape_formula

type BlockLabels = tuple[tuple[str, str], ...]

CHECK_MARK = "✓"
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    # Braces keep a bracket or a star at the start of a row from being read as an option of the line break.
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {CHECK_MARK: r"\checkmark{}", "±": r"$\pm$", "ε": r"$\epsilon$", "∞": r"$\infty$"}
)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    uncertainty: str = ""
    """A confidence interval or a standard deviation, shown in a smaller font."""
    bold: bool = False
    numbers: dict[str, float] = field(default_factory=dict)
    """The values that the CSV holds instead of `text`, by column name suffix."""


@dataclass(frozen=True)
class Column:
    group: str
    """The heading shared with adjacent columns; empty for a column of row labels."""
    name: str
    cells: list[Cell]
    reported: bool = False

    @property
    def title(self) -> str:
        return f"{self.group}: {self.name}" if self.group else self.name


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    notes: list[str]
    """The experimental conditions, one line per data set."""
    legend: str
    labels: list[dict[str, str]] = field(default_factory=list)
    """For each row, the labels of its block, if any. They become a heading, and extra columns in the CSV."""

    @property
    def blocks(self) -> list[tuple[str, list[tuple[Cell, ...]]]]:
        """Each block's heading and rows. A table without `labels` is one block with an empty heading."""
        rows = list(zip(*(column.cells for column in self.columns), strict=True))
        labelled = zip(self.labels or [{}] * len(rows), rows, strict=True)
        return [
            ("; ".join(f"{name}: {text}" for name, text in labels.items()), [row for _, row in block])
            for labels, block in groupby(labelled, lambda pair: pair[0])
        ]

    @property
    def groups(self) -> list[list[Column]]:
        return [list(columns) for _, columns in groupby(self.columns, lambda column: column.group)]


def build_text_column(name: str, texts: Iterable[str]) -> Column:
    return Column("", name, [Cell(text) for text in texts])


def build_column(group: str, name: str, cells: Mapping[Any, Cell], keys: Iterable, reported: bool = False) -> Column:
    """Arrange `cells` in the order of `keys`, with an empty cell for a missing key."""
    return Column(group, name, [cells.get(key, Cell()) for key in keys], reported)


def stack_grids(grids: Mapping[BlockLabels, Grid]) -> Grid:
    """Concatenate `grids` vertically as labelled blocks. A grid that lacks a column gets empty cells in it."""
    columns = {column.title: replace(column, cells=[]) for grid in grids.values() for column in grid.columns}
    labels = []
    for block_labels, grid in grids.items():
        cells, row_count = {column.title: column.cells for column in grid.columns}, len(grid.columns[0].cells)
        for title, column in columns.items():
            column.cells.extend(cells.get(title, [Cell()] * row_count))
        labels += [dict(block_labels) | row_labels for row_labels in grid.labels or [{}] * row_count]
    return replace(next(iter(grids.values())), columns=list(columns.values()), labels=labels)


def render_csv(grid: Grid) -> str:
    columns: list[pd.DataFrame | pd.Series] = [escape_formula(texts) for _, texts in pd.DataFrame(grid.labels).items()]
    for column in grid.columns:
        if column.group:
            columns.append(pd.DataFrame([cell.numbers for cell in column.cells]).add_prefix(column.title))
        else:
            columns.append(escape_formula(pd.Series([cell.text for cell in column.cells], name=column.title)))
    table = pd.concat(columns, axis=1)
    table["Note"] = escape_formula(pd.Series(" ".join(grid.notes), table.index))
    table.columns = escape_formula(table.columns.to_series())
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\r\n")


def render_markdown(grid: Grid) -> str:
    def render_cell(cell: Cell) -> str:
        text = f"**{_escape_markdown(cell.text)}**" if cell.bold else _escape_markdown(cell.text)
        return f"{text} {cell.uncertainty}".strip()

    paragraphs = []
    for heading, rows in grid.blocks:
        table = tabulate(
            [map(render_cell, row) for row in rows],
            [_escape_markdown(column.title) for column in grid.columns],
            tablefmt="pipe",
            colalign=["right" if column.group else "left" for column in grid.columns],
            disable_numparse=True,
        )
        paragraphs += [_escape_markdown(heading), table] if heading else [table]
    return "\n\n".join([*paragraphs, *map(_escape_markdown, [*grid.notes, grid.legend])]) + "\n"


def render_latex(grid: Grid) -> str:
    def render_cell(cell: Cell) -> str:
        text = rf"\textbf{{{_escape_latex(cell.text)}}}" if cell.bold else _escape_latex(cell.text)
        return rf"{text} {{\scriptsize {_escape_latex(cell.uncertainty)}}}" if cell.uncertainty else text

    def join_row(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = []
    for heading, rows in grid.blocks:
        body.append(r"\midrule")
        if heading:
            body.append(join_row([rf"\multicolumn{{{len(grid.columns)}}}{{l}}{{\emph{{{_escape_latex(heading)}}}}}"]))
        body += [join_row(map(render_cell, row)) for row in rows]
    alignment = "|".join(("r" if group[0].group else "l") * len(group) for group in grid.groups)
    lines = [
        "% Needs the packages adjustbox, amssymb and booktabs.",
        r"\begin{table*}",
        r"\centering",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        join_row(rf"\multicolumn{{{len(group)}}}{{c}}{{{_escape_latex(group[0].group)}}}" for group in grid.groups),
        join_row(_escape_latex(column.name) for column in grid.columns),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\caption{{{_escape_latex(' '.join([*grid.notes, grid.legend]))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
