"""Read the frames and embeddings that a job spec refers to."""

from pathlib import Path

import numpy as np

from tva.attacks.storage import read_perturbed_frames
from tva.datasets.manifest import Sample, get_sample_path
from tva.jobspec import VideoInput
from tva.storage.arrays import read_array
from tva.storage.files import compute_digest
from tva.video import clip


def list_input_paths(video: VideoInput, sample: Sample) -> list[Path]:
    """Return the artefacts that a model's output for `sample` is computed from."""
    paths = [get_sample_path(video.frames_directory, sample, ".json")]
    if video.embedding_directory:
        return [*paths, get_sample_path(video.embedding_directory, sample)]
    paths.append(get_sample_path(video.frames_directory, sample, ".npy"))
    return [*paths, get_sample_path(video.perturbation_directory, sample)] if video.perturbation_directory else paths


def load_frames(video: VideoInput, sample: Sample) -> np.ndarray:
    """Return the clean frames, with the stored perturbation and then the defence if `video` has them."""
    frames = clip.read_frames(get_sample_path(video.frames_directory, sample, ""))
    if video.perturbation_directory:
        frames = read_perturbed_frames(get_sample_path(video.perturbation_directory, sample), frames)
    if video.defence:
        # Imported here, so that querying an endpoint without a defence needs no torch.
        from tva.defences.chain import apply_defence

        # The attacker's random numbers come from the same seeds, and must differ from the defender's.
        frames = apply_defence(frames, video.defence, derive_seed(f"defence {video.defence_replicate}", sample))
    return frames


def load_times(video: VideoInput, sample: Sample) -> np.ndarray:
    return clip.read_times(get_sample_path(video.frames_directory, sample, ""))


def load_victim_input(video: VideoInput, sample: Sample) -> np.ndarray:
    """Return the embeddings for a victim on a frozen backbone, and otherwise the frames."""
    if video.embedding_directory:
        return read_array(get_sample_path(video.embedding_directory, sample), "embeddings")
    return load_frames(video, sample)


def derive_seed(seed: int | str, sample: Sample) -> int:
    """A video's random numbers depend on `seed` and on its content alone."""
    return int(compute_digest([seed, sample.sha256])[:12], 16)
