"""The user's multiple-choice questions, in a CSV or JSON file."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from tva.datasets.layout import Inputs, add_error_location, parse_relative_path, read_text, report_parse_errors
from tva.datasets.manifest import Manifest, Question, Sample
from tva.datasets.questions import create_question_manifest, create_question_sample
from tva.datasets.table import SPLITS, find_table, parse_name, parse_split, read_rows
from tva.errors import TvaError
from tva.storage.files import compute_digest
from tva.study.questions import MAX_OPTIONS, Questions

type Row = dict[str, Any]

REQUIRED_COLUMNS = ("video", "question")
OPTION_COLUMN = re.compile(r"(?:option|choice)[ _-]?([a-z]|\d+)(?<!options)(?<!choices)")
"""Matches `option_a` or `choice 1`."""
TIME_COLUMN = re.compile(r"(?:start|end)(?:[\W_].*|time)?")
DEFAULT_TASK = "questions"


def build(settings: Questions, inputs: Inputs) -> Manifest:
    root = inputs.root
    table = settings.labels or find_table(root, "questions", (".csv", ".json"))
    if table is None:
        columns = "video, question, options and answer"
        raise TvaError(f"write the questions in {root / 'questions.csv'} (or .json), with the columns {columns}")
    rows, is_json = read_question_rows(table, settings.labelled), table.suffix.lower() == ".json"
    # A file with one value of `split`, such as "val", is scored as a whole.
    has_splits = len({str(row.get("split")).lower() for _, row in rows}) > 1
    samples, question_counts, spellings = [], Counter[str](), dict[str, str]()
    for location, row in rows:
        with add_error_location(location):
            task = parse_name("task", _to_text(row.get("task")) or DEFAULT_TASK, spellings)
            question = _parse_question(row, task, question_counts[task], is_json, settings.labelled)
            sample = _create_sample(question, row, root, settings.folder_fps)
            split = parse_split(_to_text(row.get("split"))) if has_splits else "test"
        samples.append(sample.model_copy(update={"split": split}))
        question_counts[task] += 1
    return create_question_manifest(_limit_clips(samples, settings.limit), [table])


def read_question_rows(table: Path, labelled: bool) -> list[tuple[str, Row]]:
    """Return the location and the cells of each question."""
    if not table.is_file():
        raise TvaError(f"the question table {table} is not a file")
    required = (*REQUIRED_COLUMNS, "answer") if labelled else REQUIRED_COLUMNS
    optional = f"task|split|options|[a-z]|{TIME_COLUMN.pattern}|{OPTION_COLUMN.pattern}"
    rows = list(_read_json_rows(table) if table.suffix.lower() == ".json" else read_rows(table, required, optional))
    if not rows:
        raise TvaError(f"{table} holds no question")
    return rows


def _limit_clips(samples: list[Sample], limit: int | None) -> list[Sample]:
    """Keep a seeded random sample of `limit` clips in each split, with all their questions."""
    selected = {
        (split, name)
        for split in SPLITS
        for name in sorted({sample.id for sample in samples if sample.split == split}, key=compute_digest)[:limit]
    }
    return [sample for sample in samples if (sample.split, sample.id) in selected]


def _read_json_rows(table: Path) -> Iterator[tuple[str, Row]]:
    with report_parse_errors("a JSON list with an object for each question", str(table)):
        items = [list(item.items()) for item in json.loads(read_text(table))]
    for number, fields in enumerate(items, 1):
        location, row = f"{table}, question {number}", {key.strip().lower(): value for key, value in fields}
        if len(row) < len(fields):
            raise TvaError(f"{location}: two of the keys {[key for key, _ in fields]} differ only in case: keep one")
        yield location, row


def _parse_question(row: Row, task: str, index: int, is_json: bool, labelled: bool) -> Question:
    if missing := [name for name in REQUIRED_COLUMNS if not _to_text(row.get(name))]:
        raise TvaError(f"the {missing[0]} is missing")
    if labelled and not _to_text(row.get("answer")):
        raise TvaError("the answer is missing")
    options = _parse_options(row, is_json)
    answer = _parse_answer(_to_text(row["answer"]), options) if labelled else None
    return Question(id=f"{task}/{index}", task=task, text=_to_text(row["question"]), options=options, answer=answer)


def _create_sample(question: Question, row: Row, root: Path, folder_fps: float | None) -> Sample:
    video = parse_relative_path(_to_text(row["video"]))
    if misnamed := [name for name in row if TIME_COLUMN.fullmatch(name) and name not in ("start", "end")]:
        raise TvaError(f"name the clip's bounds `start` and `end`, not {misnamed[0]!r}")
    start, end = _parse_seconds(row, "start"), _parse_seconds(row, "end")
    if not (root / video).is_dir():
        folder_fps = None
    elif folder_fps is None and (start, end) != (None, None):
        raise TvaError(f"{video} is a directory of images: set the data set's `folder_fps` to cut it by time")
    return create_question_sample(question, str(video), str(root / video), start, end, folder_fps)


def _parse_options(row: Row, is_json: bool) -> tuple[str, ...]:
    values = row.get("options")
    if values is None:
        values = [row[name] for name in _find_prefixed_columns(row) or _find_letter_columns(row, is_json)]
    options = [_to_text(value) for value in (values if isinstance(values, list) else _to_text(values).split("|"))]
    while options and not options[-1]:
        options.pop()
    if not 2 <= len(options) <= MAX_OPTIONS:
        formats = "in `options` (a JSON list, or text like `yes | no`) or in the columns A, B, C and so on"
        raise TvaError(f"give 2 to {MAX_OPTIONS} options, {formats}; got {options}")
    if "" in options or len(set(options)) < len(options):
        raise TvaError(f"an option is empty or repeated: {options}")
    return tuple(options)


def _find_prefixed_columns(row: Row) -> list[str]:
    """Return the columns like `option_a` in order. A gap would shift the letters that `answer` refers to."""
    indices = {
        name: int(match[1]) if match[1].isdecimal() else ascii_lowercase.index(match[1])
        for name in row
        if (match := OPTION_COLUMN.fullmatch(name))
    }
    columns = sorted(indices, key=indices.__getitem__)
    first_index = 1 if all(name[-1].isdecimal() for name in columns) and 0 not in indices.values() else 0
    if sorted(indices.values()) != list(range(first_index, first_index + len(columns))):
        raise TvaError(f"the option columns {columns} must be consecutive from A, 0 or 1")
    return columns


def _find_letter_columns(row: Row, is_json: bool) -> list[str]:
    """Return the consecutive columns A, B, C and so on. Other one-letter columns, such as `n`, are not options."""
    columns = list(takewhile(row.__contains__, ascii_lowercase))
    if not columns:
        return []
    suggestion = "rename it, or name the option columns option_a, option_b and so on"
    if (after_gap := ascii_lowercase[len(columns) + 1 : len(columns) + 2]) and after_gap in row:
        missing = ascii_lowercase[len(columns)].upper()
        raise TvaError(f"the column {after_gap.upper()} may be an option, but there is no {missing}: {suggestion}")
    # The order of the keys of a JSON object has no meaning.
    positions = [list(row).index(name) for name in columns]
    if not is_json and max(positions) - min(positions) >= len(columns):
        raise TvaError(
            f"the columns A to {columns[-1].upper()} are not adjacent, so one may not be an option: {suggestion}"
        )
    return columns


def _parse_answer(answer: str, options: tuple[str, ...]) -> int:
    """Return the index of the option with this text or letter. If options are letters, the two may conflict."""
    matches = {index for index, option in enumerate(options) if option == answer}
    matches = matches or {index for index, option in enumerate(options) if option.casefold() == answer.casefold()}
    if letter := re.fullmatch(r"\(?([a-z])[.)]?", answer.lower()):
        matches |= {ascii_lowercase.index(letter[1])} & set(range(len(options)))
    if len(matches) > 1:
        raise TvaError(f"the answer {answer!r} could mean several options: give its letter in brackets, like (A)")
    if not matches:
        raise TvaError(f"the answer {answer!r} is neither the letter nor the text of an option: {list(options)}")
    return matches.pop()


def _parse_seconds(row: Row, column: str) -> float | None:
    text = _to_text(row.get(column))
    # A comma before exactly three digits could be a thousands separator.
    if text and not re.fullmatch(r"(\d{1,9}(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d\d?)?", text):
        raise TvaError(f"`{column}` must be a number of seconds like 75.5, not {text!r}")
    return float(text.replace(",", ".")) if text else None


def _to_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TvaError(f"expected text or a number, not {value!r}")
    return "" if value is None else str(value).strip()
