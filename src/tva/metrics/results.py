"""`results.csv`: one row per measurement."""

from pathlib import Path

import pandas as pd

from tva.errors import TvaError
from tva.storage.files import FORMAT_VERSION, check_version, write_atomically

DIFFERENCE_SUFFIX = "_difference"
"""The metric suffix for the attack's score minus that of the attack in `versus`."""
RECOVERED_SUFFIX = "_recovered"
"""The metric suffix for the score under a defence minus that without one."""
PRIMARY_METRICS = ("average_map", "agreement", "accuracy")
"""The primary metrics, which attacks lower. A data set has one of them."""

COLUMNS = {
    **dict.fromkeys(["experiment", "dataset", "surrogate", "attack", "defence", "victim", "task"], "str"),
    "seed": "Int64",
    "metric": "str",
    **dict.fromkeys(["value", "ci_low", "ci_high"], "float64"),
    "n": "Int64",
    **dict.fromkeys(["epsilon", "max_linf"], "float64"),
    "expected": "Int64",
    **dict.fromkeys(["protocol", "versus", "interval", "losses"], "str"),
    **dict.fromkeys(["momentum", "temperature", "final_temperature"], "float64"),
    "note": "str",
}
# Columns that are read as empty if a file lacks them.
OPTIONAL_COLUMNS = {
    "draws": "Int64",
    "length": "Int64",
    "injected": "float64",
    "nuisance": "str",
    "false_alarm_rate": "float64",
}
COLUMNS |= OPTIONAL_COLUMNS
_TEXT_COLUMNS = [name for name, dtype in COLUMNS.items() if dtype == "str"]


def build_rows(records: list[dict[str, object]]) -> pd.DataFrame:
    """Return `records` as a DataFrame with every column. Missing text is the empty string."""
    return pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS).fillna(dict.fromkeys(_TEXT_COLUMNS, ""))


def escape_formula(text: pd.Series) -> pd.Series:
    """Prefix an apostrophe to spreadsheet formulas, and to a leading apostrophe so that the escape is reversible."""
    return text.str.replace(r"^(\s*[=+\-@]|['\t\r])", r"'\1", regex=True)


def write_results(rows: pd.DataFrame, path: Path) -> None:
    escaped = rows.assign(**{name: escape_formula(rows[name]) for name in _TEXT_COLUMNS}, format_version=FORMAT_VERSION)
    with write_atomically(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False, lineterminator="\r\n")


def read_results(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    if "format_version" in rows and len(rows):
        check_version(int(rows["format_version"].iloc[0]), path)
    rows = rows.assign(**dict.fromkeys(OPTIONAL_COLUMNS.keys() - set(rows), ""))
    if missing := [name for name in COLUMNS if name not in rows]:
        raise TvaError(f"{path} is not a results file: it has no column {missing[0]!r}")
    columns = {
        name: rows[name].str.removeprefix("'") if name in _TEXT_COLUMNS else rows[name].mask(rows[name] == "")
        for name in COLUMNS
    }
    return pd.DataFrame(columns).astype(COLUMNS)
