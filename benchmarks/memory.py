"""Peak memory of TVA on one detection window, and how time and memory grow with a video's length.

The encoder has VideoMAE-B's shape and seeded weights. Each measurement runs in a subprocess. The parent does not import
torch, because a child process inherits its parent's peak resident set size.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

TARGET_GB = 16
SCALE_FACTOR = 10
PROCESSOR_CONFIG = {"size": 224, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def save_encoder(directory: str, block_count: int) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.VideoMAEModel(transformers.VideoMAEConfig(num_hidden_layers=block_count)).save_pretrained(directory)
    Path(directory, "preprocessor_config.json").write_text(json.dumps(PROCESSOR_CONFIG))


def measure_attack(model_directory: str, frame_count: int, arguments: argparse.Namespace) -> tuple[float, float]:
    """Return the attack's seconds and its peak memory in GB: reserved GPU memory, or else the resident set size."""
    import numpy as np
    import torch

    import tva

    encoder = tva.load_encoder(model_directory, size=arguments.size)
    clip = np.random.default_rng(0).integers(0, 256, (frame_count, arguments.size, arguments.size, 3), dtype=np.uint8)
    start = time.perf_counter()
    tva.attack(clip, encoder, arguments.method, steps=arguments.steps, window=arguments.window)
    seconds = time.perf_counter() - start
    host_peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak_gb = (torch.cuda.max_memory_reserved() if encoder.device.type == "cuda" else host_peak_bytes) / 1e9
    description = f"{frame_count:6} frames at {arguments.size} px, {encoder.device}, {encoder.dtype}"
    print(f"{description}: {seconds:.1f} s, {peak_gb:.2f} GB")
    return seconds, peak_gb


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=int, default=768, help="frames in a window")
    parser.add_argument("--short", type=int, default=96, help=f"short video's frames; the long has {SCALE_FACTOR}x")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--blocks", type=int, default=12)
    parser.add_argument("--method", default="tva")
    parser.add_argument("--steps", type=int, default=2, help="memory peaks from step 2, when momentum is stored")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as model_directory:
        run_in_subprocess(save_encoder, model_directory, arguments.blocks)
        (_, peak_gb), short, long = (
            run_in_subprocess(measure_attack, model_directory, frame_count, arguments)
            for frame_count in (arguments.window, arguments.short, SCALE_FACTOR * arguments.short)
        )
    print(f"one window: {peak_gb:.2f} GB; target of {TARGET_GB} GB {'met' if peak_gb <= TARGET_GB else 'MISSED'}")
    print(f"{SCALE_FACTOR}x the frames: {long[0] / short[0]:.1f}x the time, {long[1] / short[1]:.2f}x the memory")
    sys.exit(peak_gb > TARGET_GB)


if __name__ == "__main__":
    main()
