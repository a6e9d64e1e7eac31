"""Tiny archives in the published layouts, with invented rows, and a loopback server for them."""

import csv
import io
import json
import subprocess
import tempfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from PIL import Image

SECONDS = 4
COLOURS = ("red", "blue")
# (class, start, end) of each video's actions; a box in the class's colour is shown during each.
ACTIONS = (((0, 0.4, 1.6), (1, 2.0, 3.6)), ((1, 0.2, 1.4), (0, 2.2, 3.4)))


@contextmanager
def serve_directory(directory, *, cut_after=None, ranges=True, log=None, token=None, redirect=None):
    """Yield a URL for `directory`. Responses are truncated after `cut_after` bytes; `log` gets Range headers.

    Reject a request whose bearer token is not `token` (None: no token). Redirect the others to `redirect`, if set.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            range_header = self.headers["Range"]
            if log is not None:
                log.append(range_header)
            if self.headers["Authorization"] != (token and f"Bearer {token}"):
                self.send_error(401)
                return
            if redirect:
                self.send_response(302)
                self.send_header("Location", redirect + self.path)
                self.end_headers()
                return
            path = Path(directory, Path(self.path).name)
            if not path.is_file():
                self.send_error(404)
                return
            content = path.read_bytes()
            start = int(range_header.removeprefix("bytes=").rstrip("-")) if range_header and ranges else 0
            body = content[start:]
            self.send_response(200 if not start else 206 if body else 416)
            if start:
                span = f"{start}-{len(content) - 1}" if body else "*"
                self.send_header("Content-Range", f"bytes {span}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:cut_after])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path.name


def encode_video(suffix, actions, hue, fps=30, seconds=SECONDS):
    """Return the bytes of a 64x48 video. Different values of `hue` give different content."""
    boxes = [
        f"drawbox=12:4:40:40:{COLOURS[label]}:t=fill:enable='between(t,{start},{end})'" for label, start, end in actions
    ]
    graph = ",".join([f"testsrc=s=64x48:r={fps}:d={seconds}", f"hue=h={40 * hue}", *boxes])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"video{suffix}")
        subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", graph, "-pix_fmt", "yuv420p", path], check=True)
        return path.read_bytes()


def write_thumos14(directory):
    """Two classes; two training and two test videos, and one without labels in each archive."""
    names = []
    parts = [("validation", "val", "TH14_validation_set_mp4.zip"), ("test", "test", "TH14_Test_set_mp4.zip")]
    for index, (subset, suffix, archive) in enumerate(parts):
        videos = {f"video_{subset}_{number:07d}": actions for number, actions in enumerate([*ACTIONS, ()], 1)}
        labels = {f"annotation/Ambiguous_{suffix}.txt": f"video_{subset}_0000003  0.5 1.0\n"}
        for label, name in enumerate(["Diving", "HighJump"]):
            labels[f"annotation/{name}_{suffix}.txt"] = "".join(
                f"{key}  {start} {end}\n" for key in videos for action, start, end in videos[key] if action == label
            )
        files = {
            f"{subset}/{key}.mp4": encode_video(".mp4", videos[key], 3 * index + hue) for hue, key in enumerate(videos)
        }
        names.append(write_zip(Path(directory, f"TH14_Temporal_annotations_{subset}.zip"), labels))
        names.append(write_zip(Path(directory, archive), files))
    return names


def write_charades(directory):
    """Two classes; two training and two test videos, at 24 and 15 frames per second."""
    labels = {"Charades/Charades_v1_classes.txt": "c000 Holding a red card\nc001 Waving a blue card\n"}
    files = {}
    columns = "id,subject,scene,quality,relevance,verified,script,objects,descriptions,actions,length"
    for split, ids in {"train": ("0A1B2", "1E234"), "test": ("00123", "ZZ9QX")}.items():
        table = io.StringIO()
        rows = csv.writer(table)
        rows.writerow(columns.split(","))
        for key, actions, fps in zip(ids, ACTIONS, (24, 15), strict=True):
            text = ";".join(f"c{label:03d} {start:.2f} {end:.2f}" for label, start, end in actions)
            rows.writerow([key, "AB12", "Hall", "", 7, "Yes", "One card, then another.", "card", "A;B", text, SECONDS])
            files[f"Charades_v1_480/{key}.mp4"] = encode_video(".mp4", actions, len(files), fps)
        labels[f"Charades/Charades_v1_{split}.csv"] = table.getvalue()
    return [
        write_zip(Path(directory, "Charades.zip"), labels),
        write_zip(Path(directory, "Charades_v1_480.zip"), files),
    ]


def write_ucf101(directory):
    """Two classes, each with one test and two training clips."""
    lists = {"ucfTrainTestlist/trainlist01.txt": "", "ucfTrainTestlist/testlist01.txt": ""}
    files = {}
    for label, name in enumerate(["Archery", "Bowling"]):
        for group, split in [(1, "test"), (8, "train"), (9, "train")]:
            clip = f"{name}/v_{name}_g{group:02d}_c01.avi"
            lists[f"ucfTrainTestlist/{split}list01.txt"] += clip + (f" {label + 1}\r\n" if split == "train" else "\r\n")
            files[f"UCF-101/{clip}"] = encode_video(".avi", [(label, 0, 1)], len(files), fps=25, seconds=1)
    return [
        write_zip(Path(directory, "UCF101TrainTestSplits-RecognitionTask.zip"), lists),
        write_zip(Path(directory, "UCF101_videos.zip"), files),
    ]


def encode_image(image_format, level):
    """Return the bytes of a uniform 64x48 image with the grey value `level`."""
    file = io.BytesIO()
    Image.new("RGB", (64, 48), (level, level, level)).save(file, image_format)
    return file.getvalue()


def write_mvbench(directory):
    """All 20 tasks with two questions each; returns the files' names.

    As in the release, no archive has fine_grained_pose's clips: set `skip_missing`, or leave it out of `tasks`.
    """
    videos = {
        "star/Charades_v1_480": (["action_sequence", "action_prediction", "object_interaction"], "AB12C.mp4"),
        "sta/sta_video": (["action_localization"], "DE34F.mp4"),
        "ssv2_video": (["action_antonym"], "1001.webm"),
        "Moments_in_Time_Raw/videos": (["fine_grained_action"], "validation/waving/card_1.mp4"),
        "FunQA_test/test": (["unexpected_action"], "test_humor/H_T_1_0000_0120.mp4"),
        "clevrer/video_validation": (
            ["object_existence", "moving_direction", "moving_count", "moving_attribute", "counterfactual_inference"],
            "video_10001.mp4",
        ),
        "perception/videos": (["object_shuffle", "action_count", "state_change", "character_order"], "video_1.mp4"),
        "scene_qa/video": (["scene_transition"], "Top001_00001.mp4"),
        "vlnqa": (["egocentric_navigation"], "left/1_frame40.mp4"),
        "nturgbd": (["fine_grained_pose"], "S018C001P001R001A061_rgb.avi"),
        "tvqa/frames_fps3_hq": (["episodic_reasoning"], "show_s01e01_seg01_clip_01"),
    }
    zips, labels = {}, {}
    for hue, (subdirectory, (tasks, name)) in enumerate(videos.items()):
        if subdirectory.startswith("tvqa"):
            zips["tvqa"] = {
                f"{subdirectory}/{name}/{number:05d}.jpg": encode_image("JPEG", 16 * number) for number in range(1, 13)
            }
        elif subdirectory != "nturgbd":
            zips[subdirectory.split("/")[0]] = {
                f"{subdirectory}/{name}": encode_video(Path(name).suffix, ACTIONS[0], hue / 2, fps=10)
            }
        for task in tasks:
            question = {"video": name, "question": "Which card comes first?", "candidates": ["red", "blue", "none"]}
            labels[task] = [
                question | {"answer": "red"},
                question | {"question": "Which comes last?", "answer": "blue"},
            ]

    for task in ["action_sequence", "action_prediction", "object_interaction", "action_localization"]:
        labels[task][0] |= {"start": 0.0, "end": 2.5}
        labels[task][1] |= {"start": 1.2, "end": 4.3}  # past the video's end
    for item in labels["object_interaction"] + labels["action_localization"]:
        item |= {"accurate_start": 2.0, "accurate_end": 2.4}
    for item in labels["episodic_reasoning"]:
        item |= {"start": 0.9, "end": 3.4, "fps": 3, "subtitle": "(Ann:)A card.", "show_name": "show"}
    labels["episodic_reasoning"][1] |= {"candidates": [" red", "blue ", "café", "green", "none"], "answer": "blue "}
    labels["counterfactual_inference"][1]["candidates"] = ["blue"]
    labels["action_sequence"][1]["video"] = "LATE1.mp4"
    zips["data0613"] = {"data0613/star/Charades_v1_480/LATE1.mp4": encode_video(".mp4", ACTIONS[0], 7, fps=10)}

    names = [write_zip(Path(directory, f"{name}.zip"), members) for name, members in zips.items()]
    return names + [write_labels(Path(directory, f"{task}.json"), items) for task, items in labels.items()]


def write_seedbench(directory):
    """An image question and two of each video task; returns the names of the labels and the archive's first part.

    `sources.zip`, which is not among the names, holds the source videos, for `media: videos`.
    """
    tasks = {
        10: ("task10/ssv2_8_frame", "1001.webm", [None, None]),
        11: ("task11/kitchen_8_frame", "P01/P01_11.MP4", [[0.5, 2.0], [2, 4]]),
        12: ("task12/breakfast_8_frame", "P03/cam01/P03_tea.avi", [[3, 30], [20, 70]]),
    }
    question = {"question": "Which card comes first?", "choice_a": "blue", "choice_b": "red", "choice_c": "green"}
    question |= {"choice_d": "none", "answer": "B"}
    questions = [question | {"question_id": "101", "question_type_id": 1, "data_type": "image", "data_id": "1_2"}]
    images = {}
    for type_id, (subdirectory, source, segments) in tasks.items():
        for segment in segments:
            name = f"v{len(questions)}"
            for number in range(1, 9):
                images[f"v1_video/{subdirectory}/{name}/{number}.png"] = encode_image(
                    "PNG", 25 * number + len(questions)
                )
            metadata = {"question_id": name, "question_type_id": type_id, "data_type": "video", "data_id": source}
            questions.append(question | metadata | ({"segment": segment} if segment else {}))

    archive = Path(directory, write_zip(Path(directory, "v1_video.zip"), images))
    content = archive.read_bytes()
    archive.unlink()
    size = len(content) // 3 + 1
    for part in range(3):
        Path(f"{archive}.{part + 1:03d}").write_bytes(content[part * size : (part + 1) * size])
    sources = {
        "20bn-something-something-v2/1001.webm": encode_video(".webm", ACTIONS[0], 0, fps=12),
        "EPIC-KITCHENS/P01/videos/P01_11.MP4": encode_video(".mp4", ACTIONS[0], 1),
        "BreakfastII_15fps_qvga_sync/P03/cam01/P03_tea.avi": encode_video(".avi", ACTIONS[0], 2, fps=15),
        "BreakfastII_15fps_qvga_sync/P03/webcam01/P03_tea.avi": encode_video(".avi", ACTIONS[1], 3, fps=15),
    }
    write_zip(Path(directory, "sources.zip"), sources)
    types = {"Scene Understanding": 1, "Action Recognition": 10, "Action Prediction": 11, "Procedure Understanding": 12}
    labels = {"questions": questions, "question_type": types}
    return [write_labels(Path(directory, "SEED-Bench.json"), labels), "v1_video.zip.001"]


def write_labels(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path.name
