import html
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from synthetic_results import make_classification_rows, make_question_rows

from tva.datasets.manifest import Question, Sample, Segment
from tva.reporting.examples import VideoExample
from tva.reporting.page import PageSection, write_page
from tva.study.report import Table

MARKUP = "\"'></title><script>document.body.remove()</script><marquee>{{ 7 * 7 }}"
CLEAN = np.full((9, 8, 8, 3), 100, np.uint8)
PERTURBED = CLEAN + np.arange(9, dtype=np.uint8)[:, None, None, None]


def make_example(clean, attacked, **truth):
    sample = Sample(id=MARKUP, path="", split="test", duration=20, **truth)
    predictions = {MARKUP: clean}, {MARKUP: attacked}
    return VideoExample(MARKUP, MARKUP, sample, (MARKUP, "cat"), CLEAN, PERTURBED, *predictions)


CLASSIFIED = make_example(np.log([3, 1]), np.log([1, 9]), label=0)
DETECTED = make_example(np.array([[4, 8, 0.9, 0]]), np.empty((0, 4)), segments=[Segment(start=5, end=15, label=1)])
ANSWERED = replace(
    make_example(
        np.array([1, 0]),
        np.array([-1, 0]),
        questions=[Question(id=name, task=MARKUP, text=MARKUP, options=(MARKUP, "dog"), answer=1) for name in "12"],
    ),
    clean_frames=CLEAN[:2],
    adversarial_frames=PERTURBED[:2],
    clean_replies={MARKUP: ["(B)", "A"]},
    attacked_replies={MARKUP: [f"half \ud83d {MARKUP}", "A"]},
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    Image.new("RGB", (4, 4)).save(directory / "figure.png")
    names = dict.fromkeys(["dataset", "surrogate", "note", "baseline"], MARKUP)
    rows = make_classification_rows({MARKUP: 0.1, "tva": 0.6}, victims=[MARKUP], **names)
    write_page(
        directory / "index.html",
        study=MARKUP,
        setup={MARKUP: {MARKUP: [MARKUP, {"revision": "abc123"}], "items": {}, "size": None}},
        sections=[
            *(PageSection(MARKUP, MARKUP, rows, table, [directory / "figure.png"]) for table in (Table(), None)),
            PageSection(
                "qa", "", make_question_rows({MARKUP: 0.1}, [MARKUP], [MARKUP], **names), Table(layout="tasks"), []
            ),
        ],
        examples=[CLASSIFIED, DETECTED, ANSWERED],
    )
    return directory / "index.html"


def test_page_has_every_section_and_no_external_resource(page):
    text = page.read_text()
    for expected in ("tva loses to", "<b>10.00</b>", "<b>+50.00</b>", "(75%)", "✗ cat (90%)", "abc123"):
        assert expected in text
    assert re.search(r"left: 25.0%;\s+width: 50.0%;[^>]*>cat<", text)
    assert text.count('src="data:image/png') == 11
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import|<script', text)


def test_question_shows_correct_option_and_raw_and_parsed_replies(page):
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text())).split())
    assert f"dog ✓ Victim Clean Attacked {MARKUP} ✓ dog (B) ✗ unparsed half ? {MARKUP}" in text
    assert replace(ANSWERED, clean_replies={}).get_replies(MARKUP, 1) == [(MARKUP, False, ""), (MARKUP, False, "A")]


def test_frames_are_lossless_and_difference_is_amplified():
    strips = {
        name: np.array(Image.open(io.BytesIO(png)))[0, ::8, 0] for name, png in CLASSIFIED.render_strips().items()
    }
    assert {name: strip.tolist() for name, strip in strips.items()} == {
        "Clean": [100, 100, 100, 100],
        "Perturbed": [100, 103, 105, 108],
        "Difference, amplified 15 times": [128, 173, 203, 248],
    }


def test_timeline_puts_overlapping_top_detections_in_separate_lanes():
    detections = np.array(
        [[0, 5, 0.5, 0], [4, 8, 0.9, 0], [8, 9, 0.4, 1], [10, 11, 0.3, 1], [12, 13, 0.2, 1], [14, 15, 0, 1]]
    )
    assert [[segment.start for segment in lane] for lane in DETECTED.build_detection_lanes(detections)] == [
        [4, 8, 10, 12],
        [0],
    ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_names_are_escaped_in_browser(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if os.geteuid() == 0:
        flags += " --no-sandbox"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert f"<h1>{html.escape(MARKUP, quote=False)}</h1>" in dom
    assert not re.search("<script|<marquee", re.sub(r'="[^"]*"', "", dom))
