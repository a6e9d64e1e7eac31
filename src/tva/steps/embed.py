"""Run a frozen backbone over a shard of videos, once for all the victims that are built on it."""

from functools import partial

from tva.encoders.embedding import embed_videos
from tva.jobspec import EmbedSpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import list_input_paths, load_frames
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, run_step
from tva.storage.arrays import write_arrays


def main(spec: EmbedSpec, job: JobContext) -> Metrics:
    if pending := job.list_pending(spec.samples, partial(list_input_paths, spec.video)):
        encoder, videos = (
            build_encoder(spec.backbone, job.device),
            (load_frames(spec.video, sample) for sample in pending),
        )
        for sample, embeddings in job.track_progress(pending, embed_videos(encoder, videos)):
            job.save(job.get_output_path(sample), write_arrays, embeddings=embeddings.cpu().numpy())
    return {"videos": len(pending)}


if __name__ == "__main__":
    run_step(main, EmbedSpec)
