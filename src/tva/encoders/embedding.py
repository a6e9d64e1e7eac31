"""Embed whole videos without gradients, in passes that fit the device."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from tva.compute.prefetch import prefetch_items
from tva.compute.spans import split_spans
from tva.encoders.base import Encoder
from tva.encoders.memory import PassSize, get_frames_per_pass

type BatchFunction = Callable[[list[np.ndarray], int], Tensor]
"""Maps videos of one shape, and the maximum number of frames per pass, to one result per video."""


@torch.no_grad()
def embed_videos(encoder: Encoder, videos: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """Yield each uint8 video's embeddings [steps, width]. Short videos are batched; long ones take several passes."""

    def embed_batch(batch: list[np.ndarray], frames: int) -> Tensor:
        chunks = (np.stack([video[span] for video in batch]) for span in split_spans(len(batch[0]), frames))
        return torch.cat([encoder.pool(encoder(torch.from_numpy(pixels))) for pixels in chunks], dim=1)

    yield from run_in_batches(encoder, videos, embed_batch)


def run_in_batches(encoder: Encoder, videos: Iterable[np.ndarray], process_batch: BatchFunction) -> Iterator[Tensor]:
    pass_size = PassSize(encoder, get_frames_per_pass(encoder, backward=False))
    for batch in prefetch_items(_group_videos(videos, pass_size)):
        yield from pass_size.run_within_memory(partial(_run_batch, process_batch, batch))


def _group_videos(videos: Iterable[np.ndarray], pass_size: PassSize) -> Iterator[list[np.ndarray]]:
    for shape, group in groupby(videos, key=np.shape):
        while batch := list(islice(group, pass_size.get_batch_size(shape[0]))):
            yield batch


def _run_batch(process_batch: BatchFunction, batch: list[np.ndarray], pass_size: PassSize) -> list[Tensor]:
    batch_slices = split_spans(len(batch), pass_size.get_batch_size(len(batch[0])))
    return [result for batch_slice in batch_slices for result in process_batch(batch[batch_slice], pass_size.frames)]
