"""Time MI-FGSM on one clip: tva against torchattacks, ART, plain loops and the matrix multiplications alone."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from baselines import LIBRARY_ATTACKS, DistanceClassifier, run_plain_loop
from timing import Targets, compute_median_ratio, time_interleaved
from torch import nn

import tva
from tva.compute.device import has_fast_bfloat16
from tva.encoders import compilation, int8
from tva.encoders.base import Encoder

MODELS = ["microsoft/xclip-base-patch32", "google/siglip-base-patch16-224"]
MIN_SPEEDUPS = {"torchattacks": 4, "art": 4, "plain bfloat16": 1.5}
"""tva's target speedup over each baseline, on a CPU with bfloat16."""


def build_matmul_benchmark(encoder: Encoder, clip: np.ndarray, steps: int) -> Callable[[], None]:
    """Return a function that runs only the linear layers: the clean pass, and each step's forward and backward pass."""
    layers: list[tuple[nn.Linear, torch.Tensor, torch.Tensor]] = []
    tensors_by_shape: dict[torch.Size, torch.Tensor] = {}

    def record_layer(layer: nn.Linear, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        tensors = [tensors_by_shape.setdefault(tensor.shape, tensor.contiguous()) for tensor in (inputs[0], output)]
        layers.append((layer, *tensors))

    with ExitStack() as hooks, torch.no_grad():
        for layer in (module for module in encoder.blocks.modules() if isinstance(module, nn.Linear)):
            hooks.enter_context(layer.register_forward_hook(record_layer))
        encoder(torch.from_numpy(clip)[None])
    backward = [
        int8.Int8Matmul(layer.weight) if encoder.integer_backward else partial(torch.matmul, other=layer.weight)
        for layer, *_ in layers
    ]

    def run_layers() -> None:
        for step in range(1 + steps):
            for (layer, inputs, gradient), product in zip(layers, backward, strict=True):
                if step:
                    product(gradient)
                output = layer(inputs)
        output.cpu()

    return run_layers


def run_compiled(encoder: Encoder, attack: Callable[[], np.ndarray]) -> np.ndarray:
    with compilation.compile_blocks(encoder):
        return attack()


def compare_attacks(model: str, arguments: argparse.Namespace, targets: Targets) -> None:
    encoder, steps = tva.load_encoder(model), arguments.steps
    device, classifier = encoder.device, DistanceClassifier(model, encoder.device)
    clip = np.random.default_rng(0).integers(0, 256, (8, encoder.size, encoder.size, 3), dtype=np.uint8)
    baselines = {name: attack for name, attack in LIBRARY_ATTACKS.items() if find_spec(name)}
    baselines["plain float32"] = run_plain_loop
    attacks = {name: partial(attack, classifier, clip, steps) for name, attack in baselines.items()}
    if has_fast_bfloat16(device):
        bfloat16_classifier = DistanceClassifier(model, device, torch.bfloat16)
        attacks["plain bfloat16"] = partial(run_plain_loop, bfloat16_classifier, clip, steps)
    attacks["tva"] = partial(tva.attack, clip, encoder, "mi-fgsm", steps=steps)
    attacks["tva, compiled"] = partial(run_compiled, encoder, attacks["tva"])

    results: dict[str, np.ndarray] = {}
    functions = {name: lambda name=name: results.update({name: attacks[name]()}) for name in attacks}
    functions["matmuls only"] = build_matmul_benchmark(encoder, clip, steps)
    seconds = time_interleaved(functions, arguments.repeats)

    print(f"{model}: 8 x {encoder.size} px, {device}, {torch.get_num_threads()} threads, {encoder.dtype}")
    for name, times in seconds.items():
        line = f"  {name:15} {np.median(times[1:]) / steps:6.3f} s per step (warm-up {times[0]:.1f} s)"
        line += f", {(speedup := compute_median_ratio(times, seconds['tva'])):.2f}x tva"
        # The final loss shows whether a faster attack is also weaker.
        line += f", loss {classifier.measure_distance(results[name]):.3f}" if name in results else ""
        if name in MIN_SPEEDUPS and device.type == "cpu" and has_fast_bfloat16(device):
            line += "; " + targets.record_result(speedup >= MIN_SPEEDUPS[name], f"{MIN_SPEEDUPS[name]}x")
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="X-CLIP or SigLIP models, as hub ids or directories")
    parser.add_argument("--steps", type=int, default=4, help="steps in one attack; they share its clean pass")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, targets = parser.parse_args(), Targets()
    torch.manual_seed(0)
    for model in arguments.models:
        compare_attacks(model, arguments, targets)
    sys.exit(bool(targets.missed_count))


if __name__ == "__main__":
    main()
