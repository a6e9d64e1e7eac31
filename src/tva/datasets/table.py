"""Read user-written tables in the CSV dialects that spreadsheets save."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from tva.datasets.layout import read_text
from tva.datasets.manifest import Split
from tva.errors import TvaError

SPLITS: dict[str, Split] = {"train": "train", "test": "test"}


def find_table(root: Path, name: str, suffixes: Sequence[str] = (".csv",)) -> Path | None:
    """Search for `name` in `root`, then for a table named after `root` inside it and beside it."""
    stems = (root / name, root / root.name, root.parent / root.name)
    candidates = (Path(f"{stem}{suffix}") for stem in stems for suffix in suffixes)
    return next((path for path in candidates if path.is_file()), None)


def read_rows(table: Path, required: Sequence[str], optional: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the cells of each row below the header, which also determines the delimiter.

    Column names are lower-cased. Those in `required` or matching the regular expression `optional` must be unique.
    """
    text = read_text(table)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = ([cell.strip().lower() for cell in row] for row in reader)
        try:
            if header := next((names for names in headers if set(required) <= set(names)), None):
                columns = [name for name in header if name and (name in required or re.fullmatch(optional, name))]
                if repeated := [name for name in columns if columns.count(name) > 1]:
                    raise TvaError(f"{table} has several columns named {repeated[0]!r}: keep one")
                for row in reader:
                    location, cells = f"{table}, line {reader.line_num}", [cell.strip() for cell in row]
                    if any(cells[len(header) :]):
                        raise TvaError(f"{location}: more cells than columns: put text with {delimiter!r} in quotes")
                    if any(cells):
                        yield location, dict(zip_longest(header, cells, fillvalue=""))
                return
        except csv.Error as error:
            raise TvaError(f"{table}, line {reader.line_num}: {error}") from None
    raise TvaError(f"{table} has no header row with the columns {', '.join(required)}")


def parse_split(text: str) -> Split:
    if text.lower() not in SPLITS:
        raise TvaError(f"split must be train or test, not {text!r}")
    return SPLITS[text.lower()]


def normalise_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def parse_name(field: str, name: str, spellings: dict[str, str]) -> str:
    """Reject an empty `name`, control characters, and a second spelling of a name. Record `name` in `spellings`.

    Return the first spelling, which may differ from `name` in its Unicode normalisation form.
    """
    if not name:
        raise TvaError(f"the {field} is empty")
    if re.search(r"[\x00-\x1f]", name):
        raise TvaError(f"remove the control character from {name!r}")
    first_spelling = spellings.setdefault(normalise_text(name), name)
    if unicodedata.normalize("NFC", first_spelling) != unicodedata.normalize("NFC", name):
        raise TvaError(f"{field} {name!r} is also spelt {first_spelling!r}: use one spelling")
    return first_spelling
