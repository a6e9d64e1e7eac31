"""Decode a shard of videos and store the frames that models will see. Clips of one video share one decoding."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path

from tva.datasets.manifest import Sample, get_sample_path
from tva.jobspec import ExtractSpec
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, get_thread_count, run_step
from tva.storage.files import compute_digest
from tva.video.extract import extract_clips, extract_image_clips, extract_sparse_clip
from tva.video.sampling import Bounds


def main(spec: ExtractSpec, job: JobContext) -> Metrics:
    def list_outputs(sample: Sample) -> list[Path]:
        return [get_sample_path(job.directory, sample, suffix) for suffix in (".npy", ".json")]

    def decode_source(samples: list[Sample]) -> list[Sample]:
        first, sampling = samples[0], spec.sampling
        clips = {get_sample_path(job.directory, sample, ""): _get_bounds(sample) for sample in samples}
        if (source := Path(first.path)).is_dir():
            extract_image_clips(source, first.folder_fps or 1, sampling, clips)
        elif list(clips.values()) == [Bounds()] and sampling.is_sparse(first.duration):
            extract_sparse_clip(source, sampling, next(iter(clips)), apply_sar=first.apply_sar)
        else:
            store = spec.store_directory / compute_digest(sorted(sample.sha256 for sample in samples))
            extract_clips(
                source, sampling, store, clips, apply_sar=first.apply_sar, reuse_store=not job.header.forced_run
            )
        return samples

    by_source = defaultdict(list)
    for sample in {sample.sha256: sample for sample in spec.samples}.values():
        if [path for path in list_outputs(sample) if not job.is_up_to_date(path)]:
            by_source[sample.path].append(sample)
    with ThreadPoolExecutor(get_thread_count()) as pool:
        first_samples = [samples[0] for samples in by_source.values()]
        for _, samples in job.track_progress(first_samples, pool.map(decode_source, by_source.values())):
            job.add_artefacts(*(path for sample in samples for path in list_outputs(sample)))
    return {"videos": sum(map(len, by_source.values()))}


def _get_bounds(sample: Sample) -> Bounds:
    return Bounds(sample.start or 0.0, inf if sample.end is None else sample.end)


if __name__ == "__main__":
    run_step(main, ExtractSpec)
