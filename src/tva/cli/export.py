"""`tva export`: write a study's clean and perturbed clips as lossless videos."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tva.cli.stored_clips import StoredClip, list_stored_clips
from tva.errors import TvaError, suggest_name
from tva.executables import ensure_executable
from tva.names import CLEAN
from tva.storage.files import hash_file, read_json_or_empty, write_json
from tva.video.encode import LOSSLESS_SUFFIX, encode_video

INDEX_NAME = ".tva-export.json"
"""It lists the checksum of each exported file, which a later export may replace."""
THREAD_COUNT = 4


def main(arguments: Namespace) -> int:
    clips = list_stored_clips(arguments.directory, arguments.study)
    clips = _filter_clips(clips, "experiment", arguments.experiment)
    clips = _filter_clips(clips, "attack", arguments.attack and [*arguments.attack, CLEAN])
    ensure_executable("ffmpeg")
    output_directory: Path = arguments.out
    by_name, checksums = (
        {_get_export_name(clip): clip for clip in clips},
        read_json_or_empty(output_directory / INDEX_NAME),
    )
    if conflicts := [
        name for name, clip in by_name.items() if not _may_write(output_directory / name, clip, checksums.get(name))
    ]:
        raise TvaError(
            f"{output_directory / conflicts[0]} exists, and was not written by `tva export` or has changed since "
            f"({len(conflicts)} such files in all). Nothing was written: move them, or choose another --out"
        )

    def export_clip(name: str) -> None:
        _write_clip(by_name[name], output_directory / name)
        checksums[name] = hash_file(output_directory / name)

    try:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            list(pool.map(export_clip, by_name))
    finally:
        write_json(output_directory / INDEX_NAME, checksums)
    print(f"Wrote {len(by_name)} videos to {output_directory}")
    return 0


def _filter_clips(clips: list[StoredClip], field: str, requested: list[str]) -> list[StoredClip]:
    valid_names = {getattr(clip, field) for clip in clips}
    for name in set(requested) - valid_names:
        raise TvaError(f"there is no {field} {name!r}: {suggest_name(name, valid_names)}")
    return [clip for clip in clips if getattr(clip, field) in (requested or valid_names)]


def _may_write(path: Path, clip: StoredClip, exported_checksum: str | None) -> bool:
    """Whether `path` is free, was exported earlier, or already has the bytes that would be written."""
    if not path.is_file():
        return not path.exists(follow_symlinks=False)
    if (checksum := hash_file(path)) == exported_checksum:
        return True
    with TemporaryDirectory() as directory:
        _write_clip(clip, temporary_path := Path(directory, f"clip{LOSSLESS_SUFFIX}"))
        return hash_file(temporary_path) == checksum


def _write_clip(clip: StoredClip, path: Path) -> None:
    frames, times = clip.load()
    mean_rate = (len(times) - 1) / np.ptp(times) if np.ptp(times) else 1
    encode_video(path, frames, round(float(np.clip(mean_rate, 1, 240)), 2))


def _get_export_name(clip: StoredClip) -> str:
    condition = f"{clip.attack}-seed-{clip.seed}" if clip.seed else clip.attack
    components = [clip.experiment, clip.dataset, condition, *(clip.sample.id + LOSSLESS_SUFFIX).split("/")]
    return "/".join(map(_escape_component, components))


def _escape_component(name: str) -> str:
    """Keep a user's name from leading out of its directory."""
    if name.strip("."):
        return name.replace("/", "%2F")
    return name.replace(".", "%2E") or "%"
