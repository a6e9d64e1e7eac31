"""Values printed in the TVA paper and in the article on temporal drift. None of them was measured here.

Each CSV file is named after a value of the `reported` setting. An empty cell is a value that the source does not give.
Tables 1, 4, 5, 6 and 9 hold average mAP (%), with a column per victim. Tables 2, 3, 7 and 8 hold attack success rates
(%), with a column per attack; the row with an empty `task` is the printed average. Table 10 holds costs.
"""

from importlib.resources import files

import pandas as pd


def load_reported(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file).fillna({"task": ""})


def load_remark(source: str) -> str:
    """Return the caveat that a legend gives about the values from `source`, or an empty string."""
    return load_reported("remarks").set_index("source").remark.get(source, "")
