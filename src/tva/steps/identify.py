"""Build a custom encoder, and record a checksum of its weights, which its code may get from anywhere."""

import gc
import hashlib
from typing import NamedTuple

import torch
from torch import Tensor

from tva.errors import TvaError
from tva.jobspec import EncoderSpec, IdentifySpec, ResolvedWeights
from tva.steps.common.context import JobContext
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, run_step
from tva.storage.files import compute_digest, write_json


class Fingerprint(NamedTuple):
    state: list[str]
    """The hashes of the tensors in `state_dict`."""
    live_tensors: set[str]
    """And of every tensor that is alive after a forward pass: in plain attributes, closures and globals too."""
    output: str


def hash_tensor(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data).hexdigest()


@torch.no_grad()
def fingerprint_encoder(spec: EncoderSpec) -> Fingerprint:
    encoder = build_encoder(spec, "cpu")
    state = [hash_tensor(value) for value in encoder.state_dict().values() if isinstance(value, Tensor)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        output = hash_tensor(encoder(torch.randint(256, (1, encoder.clip_frames, encoder.size, encoder.size, 3))))
    gc.collect()
    tensors = (value for value in gc.get_objects() if type(value) in (Tensor, torch.nn.Parameter))
    dense_tensors = (
        tensor for tensor in tensors if tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized)
    )
    return Fingerprint(state, set(map(hash_tensor, dense_tensors)), output)


def main(spec: IdentifySpec, job: JobContext) -> Metrics:
    first, second = fingerprint_encoder(spec.encoder), fingerprint_encoder(spec.encoder)
    # An uninitialised buffer changes the tensors alone, and a randomised defence the output alone.
    if first.state != second.state or (first.live_tensors != second.live_tensors and first.output != second.output):
        raise TvaError(f"{spec.encoder.model} has different weights on each call: load all of them, or seed them")
    resolved = ResolvedWeights(sha256=compute_digest([first.state, sorted(first.live_tensors & second.live_tensors)]))
    write_json(path := job.directory / "weights.json", resolved.model_dump())
    job.add_artefacts(path)
    return {"builds": 2}


if __name__ == "__main__":
    run_step(main, IdentifySpec)
