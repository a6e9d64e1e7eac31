"""MVBench and SEED-Bench, from archives in the published layouts to the frames that a model sees."""

import json
import shutil
import zipfile
from collections import Counter

import archives
import pytest
from pydantic import TypeAdapter
from tickets import build_header

from tva.datasets.catalogue import build_manifest
from tva.datasets.download import download_archives
from tva.datasets.kinds import mvbench, seedbench
from tva.datasets.layout import Inputs
from tva.datasets.manifest import get_sample_path
from tva.errors import TvaError
from tva.jobspec import ExtractSpec
from tva.steps import extract
from tva.steps.common.context import JobContext
from tva.storage.files import hash_file
from tva.study.dataset import Archive, Dataset
from tva.video import clip

parse_settings = TypeAdapter(Dataset).validate_python


def load_manifest(root, **values):
    return build_manifest(parse_settings({"kind": root.name, **values}), root, root.parent / "scratch", None, 2)


def index_by_question(samples):
    return {question.id: (sample, question) for sample in samples for question in sample.questions}


def extract_frames(samples, kind, directory, frames=8):
    """Run the extract step, and return each sample's grey levels and times."""
    sampling = parse_settings({"kind": kind, "sampling": {"size": 16, "frames": frames}}).sampling
    spec = ExtractSpec(samples=samples, sampling=sampling, store_directory=directory / "store")
    extract.main(spec, JobContext(build_header(directory), directory))
    targets = [get_sample_path(directory, sample, "") for sample in samples]
    return [(clip.read_frames(target)[:, 0, 0, 0].tolist(), clip.read_times(target)) for target in targets]


@pytest.fixture(scope="module")
def published_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("published_root")
    with archives.serve_directory(directory / "site") as base:
        for kind in ["mvbench", "seedbench"]:
            names = getattr(archives, f"write_{kind}")(directory / "site")
            download_archives([Archive(url=f"{base}/{name}") for name in names], directory / "cache", directory / kind)
    return directory


@pytest.fixture(scope="module")
def mvbench_manifest(published_root):
    return load_manifest(published_root / "mvbench", skip_missing=True)


def test_mvbench_groups_questions_by_clip_and_keeps_those_of_skipped_clips(mvbench_manifest):
    questions_by_id, skipped = index_by_question(mvbench_manifest.samples), index_by_question(mvbench_manifest.skipped)
    assert set(skipped) == {"fine_grained_pose/0", "fine_grained_pose/1"}
    assert Counter(question.task for _, question in (questions_by_id | skipped).values()) == dict.fromkeys(
        mvbench.VIDEO_DIRECTORIES, 2
    )
    assert len({sample.sha256 for sample in mvbench_manifest.samples}) == len(mvbench_manifest.samples) == 13

    merged_ids = [question.id for question in questions_by_id["action_sequence/0"][0].questions]
    assert merged_ids == ["action_sequence/0", "action_prediction/0", "object_interaction/0"]
    late, _ = questions_by_id["action_localization/1"]
    assert (late.id, late.start, late.end, late.duration) == ("sta/sta_video/DE34F.mp4@1.2-4.3", 1.2, 4.3, 2.8)
    assert "data0613" in questions_by_id["action_sequence/1"][0].path
    assert questions_by_id["episodic_reasoning/1"][1].options[:3] == ("red", "blue", "café")
    assert questions_by_id["counterfactual_inference/1"][1].options == ("blue",)
    assert all(
        question.options[question.answer] == ("red", "blue")[int(key[-1])]
        for key, (_, question) in questions_by_id.items()
    )


def test_mvbench_takes_the_official_frames(mvbench_manifest, tmp_path):
    questions_by_id = index_by_question(mvbench_manifest.samples)
    samples = [
        questions_by_id[key][0] for key in ["episodic_reasoning/0", "action_prediction/0", "action_prediction/1"]
    ]
    images, early, late = extract_frames(samples, "mvbench", tmp_path, frames=4)
    # 0.9 to 3.4 s are images 3 to 10; at 10 frames per second, the videos' bounds are frames 0 to 25 and 12 to 39.
    assert [round(level / 16) for level in images[0]] == [3, 5, 7, 8]
    assert early[1] == pytest.approx([0.3, 0.9, 1.5, 2.2])
    assert late[1] + 1.2 == pytest.approx([1.5, 2.2, 2.9, 3.5])
    assert len(list(tmp_path.glob("store/*.avi"))) == 1


def test_mvbench_lists_all_missing_videos_with_the_manual_steps(published_root, tmp_path):
    root = shutil.copytree(published_root / "mvbench", tmp_path / "mvbench")
    shutil.copytree(root / "data0613", root, dirs_exist_ok=True)
    merged = index_by_question(load_manifest(root, tasks=["action_sequence"]).samples)
    assert merged["action_sequence/1"][0].path == str(root / "star/Charades_v1_480/LATE1.mp4")

    for path in [*root.rglob("LATE1.mp4"), *root.rglob("00004.jpg")]:
        path.unlink()
    with pytest.raises(TvaError, match=r"(?s)3 of 4 .*A061_rgb.avi.*LATE1.mp4.*00004.jpg.*NTU RGB\+D.*data0613"):
        load_manifest(root, tasks=["action_sequence", "fine_grained_pose", "episodic_reasoning"])
    (root / "action_count.json").write_text('[{"video": "a", "question": "?", "candidates": ["1"], "answer": "2"}]')
    with pytest.raises(TvaError, match=r"action_count\.json, item 0: expected .* one of the `candidates`"):
        load_manifest(root, tasks=["action_count"])


def test_seedbench_keeps_all_eight_archived_frames(published_root, tmp_path):
    manifest = load_manifest(published_root / "seedbench")
    questions_by_id = index_by_question(manifest.samples)
    assert Counter(question.task for _, question in questions_by_id.values()) == dict.fromkeys(
        seedbench.TASKS.values(), 2
    )
    assert manifest.label_files == {"SEED-Bench.json": hash_file(published_root / "site/SEED-Bench.json")}
    [(levels, _)] = extract_frames([questions_by_id["procedure_understanding/v5"][0]], "seedbench", tmp_path)
    assert levels == [25 * number + 5 for number in range(1, 9)]


def test_seedbench_lists_corrupt_frames_and_those_of_another_release(published_root, tmp_path):
    root = shutil.copytree(published_root / "seedbench", tmp_path / "seedbench")
    shutil.rmtree(next(root.rglob("v1")))
    next(root.rglob("v2/8.png")).unlink()
    truncated = next(root.rglob("v3/5.png"))
    truncated.write_bytes(truncated.read_bytes()[:-40])
    with pytest.raises(TvaError, match=r"(?s)3 of 6 .*v1: no such.*v2/8.png: no such.*v3/5.png: .*unread.*one release"):
        load_manifest(root)


def test_seedbench_from_source_videos_takes_units_from_the_type(published_root, tmp_path):
    root = tmp_path / "seedbench"
    root.mkdir()
    shutil.copy(published_root / "site/SEED-Bench.json", root)
    with pytest.raises(TvaError, match="EPIC-KITCHENS-100"):
        load_manifest(root, media="videos")
    with zipfile.ZipFile(published_root / "site/sources.zip") as sources:
        sources.extractall(root)
    assert [
        (sample.start, sample.end, len(sample.questions)) for sample in load_manifest(root, media="videos").samples
    ] == [
        (None, None, 2),
        (0.5, 2, 1),
        (2, 4, 1),
        (3 / 15, 30 / 15, 1),
        (20 / 15, 70 / 15, 1),
    ]
    assert len(parse_settings({"kind": "seedbench", "media": "videos"}).archives) == 1


def test_published_label_files_are_read_correctly(shared):
    root = shared / "data/annotations"
    questions_by_id = index_by_question(mvbench.build(parse_settings({"kind": "mvbench"}), Inputs(root)).samples)
    items = {
        f"{path.stem}/{index}": item
        for path in root.glob("mvbench/json/*.json")
        for index, item in enumerate(json.loads(path.read_bytes()))
    }
    assert questions_by_id.keys() == items.keys()
    for key, (sample, question) in questions_by_id.items():
        assert question.options[question.answer] == items[key]["answer"].strip()
        shift = 1 / 3 if sample.folder_fps else 0
        bounds = [items[key][name] - shift if name in items[key] else None for name in ("start", "end")]
        assert [sample.start, sample.end] == bounds

    samples = seedbench.build(parse_settings({"kind": "seedbench", "media": "videos"}), Inputs(root)).samples
    actual = [(sample.start, sample.end, sample.questions[0].answer) for sample in samples]
    assert actual == [(None, None, 1), (648, 658, 1), (18 / 15, 166 / 15, 2)]
