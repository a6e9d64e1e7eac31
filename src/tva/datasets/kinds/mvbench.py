"""MVBench: a JSON list of questions for each task, about whole videos or parts of them."""

import json
from typing import Any

from tva.datasets.layout import FileIndex, Inputs, parse_relative_path, read_text, report_parse_errors
from tva.datasets.manifest import Manifest, Question, Sample
from tva.datasets.questions import create_question_manifest, create_question_sample, find_missing_frame
from tva.study.questions import MvBench, MvBenchTask

VIDEO_DIRECTORIES: dict[MvBenchTask, str] = {
    "action_sequence": "star/Charades_v1_480",
    "action_prediction": "star/Charades_v1_480",
    "action_antonym": "ssv2_video",
    "fine_grained_action": "Moments_in_Time_Raw/videos",
    "unexpected_action": "FunQA_test/test",
    "object_existence": "clevrer/video_validation",
    "object_interaction": "star/Charades_v1_480",
    "object_shuffle": "perception/videos",
    "moving_direction": "clevrer/video_validation",
    "action_localization": "sta/sta_video",
    "scene_transition": "scene_qa/video",
    "action_count": "perception/videos",
    "moving_count": "clevrer/video_validation",
    "moving_attribute": "clevrer/video_validation",
    "state_change": "perception/videos",
    "fine_grained_pose": "nturgbd",
    "character_order": "perception/videos",
    "egocentric_navigation": "vlnqa",
    "episodic_reasoning": "tvqa/frames_fps3_hq",
    "counterfactual_inference": "clevrer/video_validation",
}
# Two of these also give the action's `accurate_start` and `accurate_end`. Cutting there would change the answer.
BOUNDED_TASKS = {
    "action_sequence",
    "action_prediction",
    "object_interaction",
    "action_localization",
    "episodic_reasoning",
}
SUPPLEMENT = "data0613"
TVQA_FPS = 3


def build(settings: MvBench, inputs: Inputs) -> Manifest:
    files = FileIndex(inputs.root)
    label_files = {
        task: files.require_path(f"{task}.json", "copy MVBench's directory `json` there") for task in settings.tasks
    }
    samples = []
    for task, path in label_files.items():
        with report_parse_errors("a JSON list of questions", str(path)):
            items = list(json.loads(read_text(path)))
        expected_format = "a `video`, a `question`, and an `answer` that is one of the `candidates`"
        if task in BOUNDED_TASKS:
            expected_format += ", with a `start` and an `end`"
        for index, item in enumerate(items):
            with report_parse_errors(expected_format, f"{path}, item {index}"):
                samples.append(_parse_item(item, task, index, files))
    return create_question_manifest(samples, list(label_files.values()))


def _parse_item(item: dict[str, Any], task: MvBenchTask, index: int, files: FileIndex) -> Sample:
    question = Question(
        id=f"{task}/{index}",
        task=task,
        text=item["question"].strip(),
        options=tuple(option.strip() for option in item["candidates"]),
        answer=_find_answer_index(item["answer"], item["candidates"]),
    )
    name = f"{VIDEO_DIRECTORIES[task]}/{parse_relative_path(item['video'])}"
    path = _find_video_path(name, files)
    if task not in BOUNDED_TASKS:
        return create_question_sample(question, name, path)
    start, end = float(item["start"]), float(item["end"])
    if task != "episodic_reasoning":
        return create_question_sample(question, name, path, start, end)
    # MVBench puts frame 1 at a third of a second, whereas `Sample.start` counts from the first frame.
    clip = create_question_sample(question, name, find_missing_frame(path, "{:05d}.jpg") or path, start, end, TVQA_FPS)
    return clip.model_copy(update={"start": start - 1 / TVQA_FPS, "end": end - 1 / TVQA_FPS})


def _find_answer_index(answer: str, candidates: list[str]) -> int:
    """Two options may differ only in whitespace, so an exact match takes precedence."""
    return candidates.index(answer) if answer in candidates else [*map(str.strip, candidates)].index(answer.strip())


def _find_video_path(name: str, files: FileIndex) -> str:
    """The supplement repeats the layout in a separate directory, which users may have merged into the main one."""
    paths = files.find_paths(name)
    merged = [path for path in paths if SUPPLEMENT not in path.relative_to(files.root).parts]
    return str(merged[0]) if len(merged) == 1 else files.get_video_path(name)
