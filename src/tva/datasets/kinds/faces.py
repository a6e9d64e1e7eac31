"""One directory of clips per identity. Each clip is converted into a lossless video of its aligned face."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from tva.datasets.layout import DerivedManifest, Inputs
from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.faces.alignment import Aligner, TimedFace, open_aligner
from tva.study.faces import Faces
from tva.video.decode import Frame
from tva.video.encode import LOSSLESS_SUFFIX, encode_video

VIDEO_SUFFIXES = ".3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
FALLBACK_FPS = 25


def build(settings: Faces, inputs: Inputs) -> DerivedManifest:
    clips = _find_clips(inputs.root)
    identities = sorted({clip.parent.name for clip in clips.values()})
    train_identities = _sample_train_identities(identities, settings)
    samples = tuple(
        Sample(
            id=name,
            path=str(inputs.scratch / f"{name}{LOSSLESS_SUFFIX}"),
            split="train" if clip.parent.name in train_identities else "test",
            label=identities.index(clip.parent.name),
        )
        for name, clip in clips.items()
    )

    def align_batch(batch: Sequence[Sample]) -> dict[str, str]:
        errors = {}
        with open_aligner(Path(settings.landmarks)) as aligner:
            for sample in batch:
                try:
                    run = _read_face_run(aligner, clips[sample.id], settings.frames)
                except TvaError as error:
                    errors[sample.id] = str(error)
                else:
                    encode_video(Path(sample.path), (face for _, face in run), _estimate_frame_rate(run))
        return errors

    requested = [sample for sample in samples if sample.id not in settings.exclude]
    batches = [requested[first :: inputs.threads] for first in range(min(inputs.threads, len(requested)))]
    with ThreadPoolExecutor(inputs.threads) as pool:
        errors = {name: error for result in pool.map(align_batch, batches) for name, error in result.items()}
    source_paths = {name: str(path) for name, path in clips.items()}
    return DerivedManifest(classes=tuple(identities), samples=samples, source_paths=source_paths, errors=errors)


def _find_clips(root: Path) -> dict[str, Path]:
    clips = {
        f"{path.parent.name}/{path.name}": path
        for path in sorted(root.glob("[!.]*/[!.]*"))
        if path.suffix.lower() in VIDEO_SUFFIXES.split() and not path.is_dir()
    }
    if not clips:
        raise TvaError(f"there are no clips in {root}: put each person's videos in {root / '<identity>'}")
    return clips


def _sample_train_identities(identities: Sequence[str], settings: Faces) -> set[str]:
    """Sample among all identities, so that excluding a clip moves no identity to the other split."""
    train_count = round(settings.train_share * len(identities))
    if min(train_count, len(identities) - train_count) < 2:
        raise TvaError(
            f"each split needs at least two identities, but a `train_share` of {settings.train_share:g} puts "
            f"{train_count} of {len(identities)} in the train split"
        )
    permutation = np.random.default_rng(settings.seed).permutation(len(identities)).tolist()
    return {identities[index] for index in permutation[:train_count]}


def _read_face_run(aligner: Aligner, clip: Path, length: int) -> list[Frame]:
    with closing(aligner.align_faces(clip)) as faces:
        run = _select_face_run(faces, length)
    if len(run) < 2:
        raise TvaError(f"{clip}: {'no two consecutive frames have a face' if run else 'no face was found'}")
    return run


def _select_face_run(faces: Iterable[TimedFace], length: int) -> list[Frame]:
    """Return the first `length` consecutive frames with a face, or else the longest run of them."""
    longest: list[Frame] = []
    run: list[Frame] = []
    for time, face in faces:
        if face is None:
            run = []
            continue
        run.append((time, face))
        longest = max(longest, run, key=len)
        if len(longest) == length:
            break
    return longest


def _estimate_frame_rate(run: Sequence[Frame]) -> float:
    seconds = run[-1][0] - run[0][0]
    return round((len(run) - 1) / seconds, 3) if seconds > 0 else FALLBACK_FPS
