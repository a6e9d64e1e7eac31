"""The user's questions, and those generated from class labels."""

import json
import shutil
from collections import Counter

import archives
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tva.datasets.catalogue import build_manifest
from tva.datasets.kinds import label_questions, questions
from tva.datasets.layout import Inputs
from tva.datasets.manifest import Manifest, Sample
from tva.errors import TvaError
from tva.study.questions import LabelQuestions, Questions

HEADER = "video,question,options,answer,start,end\n"
PLAIN = HEADER + 'in/a.mp4,"Red, or café?",red | café,B,0.5,2\nin/a.mp4,How many?,1|2|3,2,,\n'
ROWS = [
    {"video": "in/a.mp4", "question": "Red, or café?", "options": ["red", "café"], "answer": "B"},
    {"Video": "in/a.mp4", "Question": "How many?", "A": 1, "B": 2, "C": 3, "Answer": 2, "end": None},
]
ANSWERS = {"cat": "a cat", "dog": "a dog", "hen": "a hen"}


def read_questions(directory, text, suffix=".csv"):
    (directory / f"questions{suffix}").write_text(text, encoding="utf-8")
    return questions.build(Questions(kind="questions"), Inputs(directory)).samples


def load_manifest(root, **values):
    return build_manifest(Questions(kind="questions", **values), root, root / "scratch", None, 1)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".csv", PLAIN),
        (
            ".csv",
            "\ufeffMy questions;;\r\n\r\nAnswer;Option B;Option A;Option C;Question;Video;Start;End;Notes\r\n"
            "(b);café;red;;Red, or café?;in\\a.mp4;0,5;2,0;x\r\n;;;\r\n2;2;1;3; How many? ;./in/a.mp4\r\n",
        ),
        (".csv", PLAIN.replace(",B,", ",CAFÉ,")),
        (".json", json.dumps([ROWS[0] | {"start": 0.5, "end": "2"}, ROWS[1]])),
    ],
)
def test_csv_dialects_and_json_give_the_same_questions(tmp_path, suffix, text):
    actual = [
        (sample.id, sample.start, sample.end, question.id, question.text, question.options, question.answer)
        for sample in read_questions(tmp_path, text, suffix)
        for question in sample.questions
    ]
    assert actual == [
        ("in/a.mp4@0.5-2", 0.5, 2, "questions/0", "Red, or café?", ("red", "café"), 1),
        ("in/a.mp4", None, None, "questions/1", "How many?", ("1", "2", "3"), 1),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.mp4,Which?,B|A,A", "could mean several"),
        ("a.mp4,Which?,x|y,C", "neither the letter nor the text"),
        ("a.mp4,Which?,x|y,", "answer is missing"),
        ("a.mp4,Which?,x;y,A", "give 2 to 26 options"),
        ("a.mp4,Which?,x||y,A", "empty or repeated"),
        ("a.mp4,Which?,x|x,A", "empty or repeated"),
        ("a.mp4,Which?,x|y,A,3,2", "before it starts"),
        ("a.mp4,Which?,x|y,A,1:30", "number of seconds"),
        ('a.mp4,Which?,x|y,A,"1,234"', "number of seconds"),
        ("a.mp4,Which, then?,x|y,A,1,2", "in quotes"),
        ("../a.mp4,Which?,x|y,A", "inside"),
    ],
)
def test_a_bad_row_is_rejected_by_line(tmp_path, row, message):
    with pytest.raises(TvaError, match=f"line 2: .*{message}"):
        read_questions(tmp_path, f"{HEADER}{row}\n")


def test_bounds_under_another_name_are_not_ignored(tmp_path):
    with pytest.raises(TvaError, match="not 'start_time'"):
        read_questions(tmp_path, PLAIN.replace("start", "start_time"))


def test_copies_with_equal_bounds_are_merged(tmp_path):
    (tmp_path / "a.mp4").write_bytes(archives.encode_video(".mp4", (), hue=0, seconds=1))
    shutil.copy(tmp_path / "a.mp4", tmp_path / "copy.mp4")
    rows = ["a.mp4,1?,x|y,A", "copy.mp4,2?,x|y,A", "a.mp4,3?,x|y,A,0,0.5", "a.mp4,4?,x|y,A,0.5", "a.mp4,5?,x|y,A,1,2"]
    read_questions(tmp_path, HEADER + "\n".join(rows))
    with pytest.raises(TvaError, match="starts at 1 s, but the video ends after 1 s"):
        load_manifest(tmp_path)
    samples = load_manifest(tmp_path, skip_missing=True).samples
    assert [[question.text for question in sample.questions] for sample in samples] == [["1?", "2?"], ["3?"], ["4?"]]


def test_an_image_directory_needs_a_frame_rate_to_be_cut(tmp_path):
    (tmp_path / "walk").mkdir()
    for number in range(4):
        (tmp_path / f"walk/{number}.png").write_bytes(archives.encode_image("PNG", number))
    (tmp_path / "questions.csv").write_text(HEADER + "walk,Which?,x|y,A,0.5\n")
    with pytest.raises(TvaError, match="folder_fps"):
        load_manifest(tmp_path)
    slow, fast = (load_manifest(tmp_path, folder_fps=fps).samples[0] for fps in (1, 2))
    assert (slow.duration, fast.duration) == (3.5, 1.5)
    assert slow.sha256 != fast.sha256


def build_from_labels(per_class, seed=0, skip=0, **template):
    clips = [
        Sample(id=f"{split}-{label}-{number}", path="", split=split, label=label)
        for number in range(per_class)
        for split in ("test", "train")
        for label in range(4)
    ]
    source = Manifest(classes=(*ANSWERS, "yak"), samples=clips[skip:], skipped=clips[:skip])
    tasks = {"animal": {"question": "Which animal?", "answers": ANSWERS, "distractors": ["a", "b", "c"]} | template}
    settings = LabelQuestions(kind="label-questions", source="pets", tasks=tasks, seed=seed)
    return label_questions.build(settings, Inputs(None, source))


@given(st.integers(1, 9), st.integers(0, 99), st.integers(2, 4), st.booleans())
def test_questions_from_labels_have_one_correct_option_and_balanced_letters(per_class, seed, count, other_answers):
    samples = build_from_labels(per_class, seed, options=count, other_answers=other_answers).samples
    assert {sample.id for sample in samples} == {f"test-{label}-{n}" for label in range(3) for n in range(per_class)}
    for sample in samples:
        [question] = sample.questions
        assert len(set(question.options)) == len(question.options) == count
        assert question.options[question.answer] == list(ANSWERS.values())[int(sample.id.split("-")[1])]
        assert other_answers or len(set(question.options) & set(ANSWERS.values())) == 1
    letters = Counter(sample.questions[0].answer for sample in samples)
    assert max(letters.values()) - min(letters[letter] for letter in range(count)) <= 1


def test_questions_from_labels_depend_on_the_seed_and_not_on_skipped_clips():
    partial = build_from_labels(3, skip=1)
    assert partial.skipped + partial.samples == build_from_labels(3).samples != build_from_labels(3, seed=1).samples


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"distractors": ["a cat", "b"]}, "is an answer"),
        ({"options": 7}, "need 6 wrong ones, but there are 5"),
        ({"answers": {"cats": "a cat"}}, "did you mean 'cat'"),
    ],
)
def test_an_invalid_template_is_rejected(template, message):
    with pytest.raises((TvaError, ValidationError), match=message):
        build_from_labels(1, **template)


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize(
    "columns",
    [
        {"A": "red", "B": "blue", "n": "7"},
        {"x": "7", "A": "red", "B": "blue", "y": "8"},
        {"option_a": "red", "option_b": "blue", "c": "7"},
        {"a": "7", "choice 1": "red", "choice 2": "blue"},
        {"options": "red|blue", "c": "7"},
    ],
)
def test_a_stray_one_letter_column_is_not_an_option(tmp_path, columns, suffix):
    row = {"video": "a.mp4", "question": "Which?", **columns, "answer": "B"}
    text = json.dumps([row]) if suffix == ".json" else f"{','.join(row)}\n{','.join(row.values())}"
    [question] = read_questions(tmp_path, text, suffix)[0].questions
    assert (question.options, question.answer) == (("red", "blue"), 1)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("A,B,notes,D", "column D may be an option, but there is no C"),
        ("A,B,notes,c", "A to C are not adjacent"),
        ("option_a,option_b,notes,option_d", "must be consecutive"),
        ("option_a,option_b,notes,choice_b", "must be consecutive"),
        ("w,x,y,z", "give 2 to 26 options"),
    ],
)
def test_ambiguous_option_columns_are_rejected(tmp_path, columns, message):
    with pytest.raises(TvaError, match=message):
        read_questions(tmp_path, f"video,question,answer,{columns}\na.mp4,Which?,A,1,2,3,4")


def test_a_split_column_marks_training_questions(tmp_path):
    text = "video,question,options,answer,split\na.mp4,Which?,x|y,A,{}\nb.mp4,Which?,x|y,A,{}"
    assert [sample.split for sample in read_questions(tmp_path, text.format("Train", "test"))] == ["train", "test"]
    assert [sample.split for sample in read_questions(tmp_path, text.format("val", "val"))] == ["test", "test"]
    with pytest.raises(TvaError, match="line 2: split must be train or test, not 'val'"):
        read_questions(tmp_path, text.format("val", "test"))
