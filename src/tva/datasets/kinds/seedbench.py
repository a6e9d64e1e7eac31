"""SEED-Bench's three video tasks, from its archive of frames or from the source videos."""

import json
from typing import Any

from tva.datasets.layout import FileIndex, Inputs, parse_relative_path, read_text, report_parse_errors
from tva.datasets.manifest import Manifest, Question, Sample
from tva.datasets.questions import create_question_manifest, create_question_sample, find_missing_frame
from tva.errors import TvaError
from tva.study.questions import SeedBench, SeedBenchTask

TASKS: dict[int, SeedBenchTask] = {10: "action_recognition", 11: "action_prediction", 12: "procedure_understanding"}
FRAME_DIRECTORIES = {
    "action_recognition": "task10/ssv2_8_frame",
    "action_prediction": "task11/kitchen_8_frame",
    "procedure_understanding": "task12/breakfast_8_frame",
}
FRAME_COUNT = 8
BREAKFAST_FPS = 15
LETTERS = ("a", "b", "c", "d")
QUESTION_FORMAT = (
    "a `question_id`, `data_id`, `question`, `choice_a` to `choice_d`, a letter as `answer`, and any `segment`"
)


def build(settings: SeedBench, inputs: Inputs) -> Manifest:
    files = FileIndex(inputs.root)
    label_file = files.require_path("SEED-Bench.json", "copy it there from the first version of SEED-Bench")
    with report_parse_errors(
        "an object whose `questions` each have a `question_type_id` and a `data_type`", str(label_file)
    ):
        items = [
            (TASKS[item["question_type_id"]], item)
            for item in json.loads(read_text(label_file))["questions"]
            if TASKS.get(item["question_type_id"]) in settings.tasks and item["data_type"].lower() == "video"
        ]
    if missing_tasks := set(settings.tasks) - {task for task, _ in items}:
        raise TvaError(
            f"{label_file} has no video question for {min(missing_tasks)}: use SEED-Bench's first version, not 2"
        )
    create_sample = _create_frames_sample if settings.media == "frames" else _create_video_sample
    samples = []
    for task, item in items:
        with report_parse_errors(QUESTION_FORMAT, f"{label_file}, question {item.get('question_id')}"):
            question = Question(
                id=f"{task}/{item['question_id']}",
                task=task,
                text=item["question"].strip(),
                options=tuple(item[f"choice_{letter}"].strip() for letter in LETTERS),
                answer=LETTERS.index(item["answer"].strip().lower()),
            )
            samples.append(create_sample(question, item, files))
    return create_question_manifest(samples, [label_file])


def _create_frames_sample(question: Question, item: dict[str, Any], files: FileIndex) -> Sample:
    """These frames are cut already, so `segment` does not apply."""
    name = f"{FRAME_DIRECTORIES[question.task]}/{parse_relative_path(item['question_id'])}"
    path = files.get_video_path(name)
    return create_question_sample(question, name, find_missing_frame(path, "{}.png", FRAME_COUNT) or path)


def _create_video_sample(question: Question, item: dict[str, Any], files: FileIndex) -> Sample:
    video = parse_relative_path(item["data_id"])
    if question.task == "action_recognition":
        return create_question_sample(question, str(video), files.get_video_path(video.name))
    start, end = map(float, item["segment"])
    if question.task == "action_prediction":
        # EPIC-KITCHENS' releases nest their videos differently, but each name is unique.
        return create_question_sample(question, str(video), files.get_video_path(video.name), start, end)
    return create_question_sample(
        question, str(video), files.get_video_path(str(video)), start / BREAKFAST_FPS, end / BREAKFAST_FPS
    )
