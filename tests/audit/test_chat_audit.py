"""The data set and the victim that an audit configures for a chat model."""

import shutil

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter
from tiny_chat import save_tiny_chat, save_tiny_qwen
from tiny_models import save_tiny_model

from tva.audit.chat import build_chat_audit, is_chat_model
from tva.audit.config import AuditRequest
from tva.audit.models import Model
from tva.datasets.catalogue import build_manifest
from tva.errors import TvaError
from tva.study.chat import Chat
from tva.study.dataset import Dataset
from tva.victims.language.asking import ask_questions
from tva.victims.language.kinds.chat import build

CLIPS = ["JumpingJack/a", "JumpingJack/b", "push_ups/c"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.from_name(str(save_tiny_chat(tmp_path_factory.mktemp("chat"))))


@pytest.fixture
def videos(tmp_path):
    for index, name in enumerate(CLIPS):
        (directory := tmp_path / "videos" / name).mkdir(parents=True)
        Image.new("RGB", (16, 16), (80 * index, 0, 0)).save(directory / "1.png")
    return tmp_path / "videos"


def load_audit(videos, model, **options):
    """Return the audit, its parsed data set and its manifest."""
    audit = build_chat_audit(AuditRequest(videos, model.name, **options), model)
    dataset = TypeAdapter(Dataset).validate_python(audit.dataset)
    return audit, dataset, build_manifest(dataset, videos, videos.parent / "scratch", None, 1)


def list_answers(manifest):
    return [
        (sample.id, None if question.answer is None else question.options[question.answer])
        for sample in manifest.samples
        for question in sample.questions
    ]


def write_table(videos, header, rows):
    (table := videos.parent / "table.csv").write_text("\n".join([header, *rows]))
    return table


def test_only_models_that_generate_text_are_chat_models(model, tmp_path):
    assert is_chat_model(model)
    assert not is_chat_model(Model.from_name(str(save_tiny_model("xclip", tmp_path))))
    assert not is_chat_model(Model({"model": "module:build"}))


@pytest.mark.parametrize(("save", "size"), [(save_tiny_chat, 32), (save_tiny_qwen, 448)])
def test_the_configured_victim_answers_generic_questions(videos, tmp_path, save, size):
    model = Model.from_name(str(save(tmp_path / "model")))
    audit, dataset, manifest = load_audit(videos, model, unlabelled=True)
    assert (dataset.sampling.frames, dataset.sampling.size, audit.victim["frames_as"]) == (2, size, "video")
    assert list_answers(manifest) == [(name, None) for name in CLIPS for _ in range(3)]
    settings, questions = Chat(**audit.victim), manifest.samples[0].questions
    assert settings.protocol == "option-likelihood"
    victim = build(settings, {"model": model.directory}, "cpu", "float32")
    clip = np.zeros((2, size, size, 3), np.uint8), np.arange(2), questions
    [answers] = ask_questions(victim, [clip], dataset.prompt, settings.protocol)
    assert [answer["choice"] in range(8) for answer in answers] == [True] * 3


def test_class_directories_give_a_question_over_the_class_names(videos, model):
    audit, _, manifest = load_audit(videos, model, classes=["jumping jack,Push Ups,swimming"])
    assert audit.victim["protocol"] == "letter-likelihood"
    assert list_answers(manifest) == list(zip(CLIPS, ["jumping jack", "jumping jack", "push ups"], strict=True))
    assert {len(sample.questions[0].options) for sample in manifest.samples} == {3}


def test_classes_without_labels_give_a_question_without_an_answer(videos, model):
    _, _, manifest = load_audit(videos, model, unlabelled=True, classes=["cat", "dog"])
    assert list_answers(manifest) == [(name, None) for name in CLIPS]
    assert manifest.samples[0].questions[0].options == ("cat", "dog")


def test_only_the_test_rows_of_a_label_table_are_asked(videos, model):
    table = write_table(videos, "video,label,split", ["a,0,train", "b,0,test", "c,1,test"])
    audit, _, manifest = load_audit(videos, model, labels=table, classes=["cat", "dog"])
    assert (audit.video_count, list_answers(manifest)) == (2, [(CLIPS[1], "cat"), (CLIPS[2], "dog")])
    with pytest.raises(TvaError, match="are numbers"):
        load_audit(videos, model, labels=table)


@pytest.mark.parametrize(
    ("last_column", "unlabelled", "expected"), [("answer", False, "y"), ("answer", True, None), ("notes", False, None)]
)
def test_a_question_table_is_sampled_by_video(videos, model, last_column, unlabelled, expected):
    rows = [f"{name},{name}{index},Which?,x|y,B" for name in CLIPS for index in range(2)]
    table = write_table(videos, f"video,task,question,options,{last_column}", rows)
    options = {"questions": table, "unlabelled": unlabelled, "samples": 2, "frames": 4, "size": 64}
    audit, dataset, manifest = load_audit(videos, model, **options)
    assert (audit.video_count, len(manifest.samples), dataset.sampling.frames, dataset.sampling.size) == (3, 2, 4, 64)
    assert [answer for _, answer in list_answers(manifest)] == [expected] * 4


def test_missing_videos_are_skipped_on_request(videos, model):
    table = write_table(videos, "video,question,options", [f"{CLIPS[0]},Which?,x|y", "absent.mp4,Which?,x|y"])
    with pytest.raises(TvaError, match=r"absent\.mp4"):
        load_audit(videos, model, questions=table)
    _, _, manifest = load_audit(videos, model, questions=table, skip_missing=True)
    assert [sample.id for sample in manifest.skipped] == ["absent.mp4"]


def test_invalid_requests_are_rejected(videos, model):
    table = write_table(videos, "video,question,options,correct_answer", [f"{CLIPS[0]},Which?,x|y,A"])
    shutil.rmtree(videos / "push_ups")
    for options, message in [
        ({"questions": table}, "columns video, question, answer"),
        ({"questions": table, "classes": ["a", "b"]}, "cannot go with"),
        ({"questions": videos / "absent.csv"}, "is not a file"),
        ({}, "two or more distinct class names"),
    ]:
        with pytest.raises(TvaError, match=message):
            load_audit(videos, model, **options)
