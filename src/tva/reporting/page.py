"""The study's report: one self-contained HTML file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from tva.reporting.examples import VideoExample
from tva.reporting.findings import list_findings
from tva.reporting.tables import build_difference_table, build_table
from tva.storage.files import write_text
from tva.study.report import Table


@dataclass(frozen=True)
class PageSection:
    """One experiment. `figures` are the paths of PNG files."""

    name: str
    title: str
    rows: pd.DataFrame
    table: Table | None
    figures: list[Path]


def write_page(
    path: Path,
    *,
    study: str,
    setup: dict[str, Any],
    sections: list[PageSection],
    examples: list[VideoExample],
    audit_answer: Sequence[str] = (),
) -> None:
    """Render the report. `setup` describes what was run, as nested dictionaries and lists."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tva.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["to_data_url"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    findings = [list_findings(section.rows) for section in sections]
    experiments = [
        {
            "title": section.title or section.name,
            "name": section.name,
            # Experiments that show one measurement in several ways have identical findings.
            "findings": [] if findings[index] in findings[:index] else findings[index],
            "table": build_table(section.rows, section.table) if section.table else None,
            "differences": build_difference_table(section.rows),
            "figures": {figure.stem: figure.read_bytes() for figure in section.figures},
        }
        for index, section in enumerate(sections)
    ]
    template = environment.get_template("report.html.j2")
    html = template.render(study=study, setup=setup, experiments=experiments, examples=examples, answer=audit_answer)
    write_text(path, html)
