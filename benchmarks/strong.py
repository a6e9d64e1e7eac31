"""Time the strong presets and the integer backward pass against MI-FGSM on one clip."""

import argparse
import sys
from functools import partial

import numpy as np
import torch
from timing import Targets, compute_median_ratio, time_interleaved

import tva

BASELINE = "mi-fgsm"
MAX_TIME_RATIOS = {"strong": 1.0, "strong-fast": 0.25}
"""Targets, as fractions of the baseline's time."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="microsoft/xclip-base-patch32")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, targets = parser.parse_args(), Targets()
    encoder = tva.load_encoder(arguments.model)
    clip = np.random.default_rng(0).integers(0, 256, (8, encoder.size, encoder.size, 3), dtype=np.uint8)
    attacks = {name: partial(tva.attack, clip, encoder, name) for name in (BASELINE, *MAX_TIME_RATIOS)}
    if encoder.integer_backward:
        float32_encoder = tva.load_encoder(arguments.model, precision="float32")
        attacks[f"{BASELINE}, exact backward"] = partial(tva.attack, clip, float32_encoder, BASELINE)
    seconds = time_interleaved(attacks, arguments.repeats)

    print(f"{arguments.model}: {encoder.size} px, {encoder.device}, {torch.get_num_threads()} threads, {encoder.dtype}")
    for name, times in seconds.items():
        time_ratio = compute_median_ratio(times, seconds[BASELINE])
        max_ratio = MAX_TIME_RATIOS.get(name)
        verdict = "; " + targets.record_result(time_ratio <= max_ratio, str(max_ratio)) if max_ratio else ""
        print(f"  {name:24} {np.median(times[1:]):.2f} s ({times[0]:.2f} s warm-up), {time_ratio:.3f}x{verdict}")
    sys.exit(bool(targets.missed_count))


if __name__ == "__main__":
    main()
