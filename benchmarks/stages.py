"""Time every stage but the attack, through Python, the command line and the workflow: at scales 1 and 10."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import transformers
from timing import Targets, measure_seconds
from utilization import TVA, read_job_records

import tva
from tva.cli.snakemake import WITHOUT_CONDA
from tva.executables import ensure_executable
from tva.metrics.clusters import VideoClusters
from tva.metrics.detection import compute_map_by_threshold, match_detections
from tva.metrics.detection_bootstrap import compute_resampled_map
from tva.victims.detection.selection import apply_soft_nms

SCALE_FACTOR, MAX_TIME_RATIO, MAX_HELP_SECONDS = 10, 13, 0.5
# Counts of test videos, detections per video, segments per video, classes and tIoU thresholds.
DATASETS = {"THUMOS14": (211, 2000, 16, 20, 5), "Charades": (1863, 1000, 9, 157, 9)}
type Timings = Iterator[tuple[str, float]]


def time_command(*argv: object, directory: Path | None = None) -> float:
    run_command = partial(subprocess.run, list(map(str, argv)), cwd=directory, check=True, capture_output=True)
    return measure_seconds(run_command)


def generate_detections(video_count: int, count: int, segment_count: int, class_count: int) -> Iterator[tuple]:
    """Yield each video's ground truth, and `count` detections near it, of which half copy its label."""
    random = np.random.default_rng(0)
    for _ in range(video_count):
        starts = random.uniform(0, 200, segment_count)
        ends = starts + random.uniform(1, 9, segment_count)
        truth = np.column_stack([starts, ends, random.integers(class_count, size=segment_count)])
        sources = truth[random.integers(segment_count, size=count)]
        labels = np.where(random.random(count) < 0.5, sources[:, 2], random.integers(class_count, size=count))
        segments = np.sort(sources[:, :2] + random.normal(size=(count, 2)))
        yield truth, np.column_stack([segments, random.random(count), labels])


def time_python_functions(scale: int, directory: Path) -> Timings:
    video, source = directory / "video.mp4", "testsrc2=size=640x360"
    time_command("ffmpeg", "-f", "lavfi", "-i", source, "-t", 12 * scale, "-preset", "ultrafast", video)
    yield "Python: read_video, 8 of 300 frames", measure_seconds(partial(tva.read_video, video, 8, 224))
    ((_, rows),) = generate_detections(1, 4000 * scale, 16, 20)
    run_soft_nms = partial(apply_soft_nms, rows, sigma=0.5, min_score=1e-3, limit=2000)
    yield "Python: soft-NMS, 4,000 candidates", measure_seconds(run_soft_nms)
    for name, (video_count, *shape, thresholds) in DATASETS.items():
        truth, predictions = zip(*generate_detections(video_count * scale // SCALE_FACTOR, *shape), strict=True)
        matches, tiou, ids = [], np.linspace(0.1, 0.9, thresholds).tolist(), list(map(str, range(len(truth))))

        def compute_map(truth=truth, predictions=predictions, tiou=tiou, matches=matches) -> None:
            matches += match_detections(truth, predictions, tiou)
            compute_map_by_threshold(matches)

        yield f"Python: mAP, a tenth of {name}", measure_seconds(compute_map)
        run_bootstrap = partial(compute_resampled_map, matches, VideoClusters(ids).get_resample_counts(ids))
        yield f"Python: its bootstrap, {name}", measure_seconds(run_bootstrap)


def time_score_command(scale: int, directory: Path) -> Timings:
    video_count, *shape, _ = DATASETS["THUMOS14"]
    database, results = {}, {}
    for name, (truth, predictions) in enumerate(generate_detections(video_count * scale // SCALE_FACTOR, *shape)):
        segments = [{"segment": row[:2], "label": str(row[2])} for row in truth.tolist()]
        database[name] = {"subset": "validation", "annotations": segments}
        results[name] = [{"segment": row[:2], "score": row[2], "label": str(row[3])} for row in predictions.tolist()]
    for name, content in {"database": database, "results": results}.items():
        (directory / name).write_text(json.dumps({name: content}))
    seconds = time_command(TVA, "score", "results", "--annotations", "database", directory=directory)
    yield "tva score, a tenth of THUMOS14", seconds


def time_workflow(scale: int, directory: Path) -> Timings:
    """The encoder is tiny, so that the workflow's overhead dominates."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 16}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(directory / "model")
    processor = {"size": 64, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "model/preprocessor_config.json").write_text(json.dumps(processor))
    clips = {"kind": "demo", "size": 64, "train_per_class": scale, "test_per_class": scale}
    spliced = {"kind": "spliced", "source": "clips", "size": 64, "length": 128, "piece": [10, 20]}
    detector = {"kind": "actionformer", "backbone": "tiny", "window": 64, "width": 32, "levels": 3, "epochs": 6}
    spliced |= {"train_videos": 2 * scale, "test_videos": scale, "sampling": {"size": 64, "stride": 2}}
    experiment = {"datasets": ["clips", "spliced"], "surrogate": "tiny", "attacks": ["tva"], "figure": {"kind": "bars"}}
    study = {
        "study": "stages",
        "encoders": {"tiny": {"model": "model"}},
        "datasets": {"clips": clips | {"sampling": {"size": 64, "frames": 8}}, "spliced": spliced},
        "victims": {"clips": {"head": {"kind": "linear", "backbone": "tiny"}}, "spliced": {"detector": detector}},
        "experiments": {"all": experiment},
    }
    (directory / "study.json").write_text(json.dumps(study))
    options = [*WITHOUT_CONDA, "--configfile", "study.json"]
    yield "Workflow: a study of 10 clips and 3 videos", time_command(TVA, "run", *options, directory=directory)
    seconds = Counter()
    for record in read_job_records(directory / "work"):
        seconds[record["rule"]] += record["seconds"]
    for rule in ("manifest", "extract", "embed", "train", "perturb", "infer", "score", "figure", "page"):
        yield f"  its {rule} jobs", seconds[rule]
    yield "Workflow: nothing to be done", time_command(TVA, "run", *options, directory=directory)
    (directory / "work/mlflow.db").unlink()
    yield "Workflow: tracking in a new store", time_command(TVA, "run", "track", *options, directory=directory)
    yield "tva export", time_command(TVA, "export", ".", "--out", "clips", directory=directory)


def main() -> None:
    ensure_executable("ffmpeg")
    targets, seconds = Targets(), min(time_command(TVA, "--help") for _ in range(3))
    verdict = targets.record_result(seconds < MAX_HELP_SECONDS, f"{MAX_HELP_SECONDS} s")
    print(f"tva --help: {seconds:.2f} s; {verdict}")
    for time_stages in (time_python_functions, time_score_command, time_workflow):
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            small_seconds = dict(time_stages(1, Path(small)))
            for name, seconds in time_stages(SCALE_FACTOR, Path(large)):
                time_ratio = seconds / small_seconds[name]
                verdict = targets.record_result(time_ratio <= MAX_TIME_RATIO, f"{MAX_TIME_RATIO}x")
                print(f"{name:44} {small_seconds[name]:6.2f} s; scaled {seconds:6.2f} s, {time_ratio:4.1f}x; {verdict}")
    sys.exit(bool(targets.missed_count))


if __name__ == "__main__":
    main()
