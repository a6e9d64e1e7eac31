import json
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tva

ACTIONS = ("walking", "running", "a cat", "sitting down.")

REPLIES_BY_INDEX = {
    0: ["A", "a", "(a)", "A.", " A\n", "A) walking", "Option A fits best", "A is correct.", "A man is walking.",
        "The answer is A because he is not running.", "Answer: a", "I think A"],
    1: ["**B**", "B) running", "B)", "b) running", "[B]", "B. running", "B running", "B: Running", "running", "`B`",
        "Best option:(B) running.", "The best option is:\n\n**(B) running**", r"$\boxed{B}$", r"\boxed{\text{B}}",
        "<answer>B</answer>", "<think>(A) or (C)?</think>B", "so (A)?</think>\nB", "'B'", '{"answer": "B"}',
        "(B), not (A)", "Not (A) but (B).", "(A) is wrong, so (B).", "He is running rather than walking.",
        "(B) running. He was walking at first.", "I'd say B.", "A man is running", "Answer: A man is running.",
        "(A) walking: no.\n(B) running: yes.\nThe answer is B.", "He isn't walking; he is running.", "(B) runn",
        "\N{FULLWIDTH LEFT PARENTHESIS}B\N{FULLWIDTH RIGHT PARENTHESIS}", "He is running. A", "The person(s): B"],
    2: ["(C)", "C.", "Answer: c", "It is a cat, so (C)", "A cat", "The cat.", "C. A cat", "Answer:C", "C - a cat"],
    3: ["  sitting   down ", "D. sitting down.", "Sitting down!"],
}  # fmt: skip
UNPARSED = [
    "", " ", ")", "(", "...", "(A) or (B)", "A or B", "a or b", "A/B", "A, B", "Between A and B.", "A and C",
    "(A) walking\n(B) running\n(C) a cat", "walking or running", "He is walking. Then he is running.",
    "(A) running", "A. running", "B) walking", "He is running, so (A)", "Answer: A\nAnswer: B",
    "(E)", "E", "(E) running", "(Z) running", "D or E", "N/A", "Option 2",
    "A man enters the room.", "The video shows a", "The video shows a man and a", "I am sorry.", "I", "e.g. at 9 a.m.",
    "He takes vitamin C.", "Person B leaves.", "A D-shaped table", "A category of outrunning",
    "Not (A)", "It isn't running.", "There is no cat.", "Neither A, B, nor C", "I cannot tell whether it is (B).",
    "(A) is incorrect.", "<think>It must be (B)",
]  # fmt: skip


@pytest.mark.parametrize(
    ("reply", "index"), [(reply, index) for index, group in REPLIES_BY_INDEX.items() for reply in group]
)
def test_one_option_is_chosen(reply, index):
    assert tva.parse_answer(reply, ACTIONS) == index


@pytest.mark.parametrize("reply", UNPARSED)
def test_reply_without_a_unique_option_is_unparsed(reply):
    assert tva.parse_answer(reply, ACTIONS) is None


@pytest.mark.parametrize(
    ("options", "replies"),
    [
        (("cube", "red cube"), {"red cube": 1, "The cube.": 0, "(B) red cube": 1, "(A) red cube": None}),
        (("3", "1", "2"), {"1": 1, "(C) 2": 2, "3 times": 0, "13": None, "1.2": None, "at 0:3": None, "2 or 3": None}),
        (("c", "a", "t"), {"t": 2, "(A) c": 0, "B) a": 1, "A. c": 0, "(C)": 2, "c": None, "(A) t": None}),
        (("B", "A"), {"(A) B": 0, "B. A": 1, "A": None, "It is the letter B": 0}),
        (("yes", "no", "not sure"), {"No.": 1, "Yes, it is": 0, "not sure": 2, "No idea": None, "(B) no": 1}),
        (("Plan B fails", "He says no"), {"(A) Plan B fails": 0, "he says no": 1}),
        ((" tea ", "café  au lait"), {"tea": 0, "CAFÉ AU LAIT": 1}),
        (("same", "same", "other"), {"same": None, "(B) same": 1}),
        (("a cat", "the cat"), {"the cat": 1, "cat": None}),
        (("c++ (new)", "a.b"), {"C++ (new)": 0, "axb": None}),
        (("only",), {"A": 0, "": None, "B": None}),
        (tuple(f"item {n}" for n in range(10)), {"I": 8, "(I)": 8, "I see nothing": None, "I think J": 9}),
        ((), {"A": None}),
    ],
)
def test_overlapping_and_unusual_option_texts(options, replies):
    assert {reply: tva.parse_answer(reply, options) for reply in replies} == replies


@given(st.text(), st.lists(st.text(), max_size=30))
def test_any_text_gives_an_option_or_none(reply, options):
    assert tva.parse_answer(reply, options) in [None, *range(len(options))]


@given(st.lists(st.from_regex(r"[a-z]{4,8}( [a-z]{4,8})?", fullmatch=True), min_size=2, max_size=8, unique=True))
def test_an_echoed_option_is_chosen_but_not_under_another_letter(options):
    for index, option in enumerate(options):
        assert tva.parse_answer(option, options) == index
        assert tva.parse_answer(f"({ascii_uppercase[index]}) {option}", options) == index
        assert tva.parse_answer(f"({ascii_uppercase[index]}) {options[index - 1]}", options) is None


def test_every_benchmark_option_is_parsed_in_every_reply_format(shared):
    directory = shared / "data" / "annotations"
    mvbench = [item for file in directory.glob("mvbench/json/*.json") for item in json.loads(file.read_bytes())]
    seedbench = json.loads((directory / "seedbench" / "SEED-Bench.json").read_bytes())["questions"]
    option_sets = [item["candidates"] for item in mvbench] + [
        [item[f"choice_{letter}"] for letter in "abcd"] for item in seedbench if item["data_type"] == "video"
    ]
    failures = [
        (reply, options)
        for options in option_sets
        for index, (letter, option) in enumerate(zip(ascii_uppercase, options, strict=False))
        for reply in (letter, f"{letter}) {option}", f"{letter}. {option}", option)
        if tva.parse_answer(reply, options) != index
    ]
    assert len(option_sets) > 200
    assert not failures
