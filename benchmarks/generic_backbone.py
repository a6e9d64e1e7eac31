"""Compare `strong` with stock MI-FGSM, from a backbone without a hand-written family to a head on its fine-tuned child.

python benchmarks/generic_backbone.py DATA_DIRECTORY, which holds ucf101.csv and ucf101/
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from baselines import DistanceClassifier, run_plain_loop
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

import tva
from tva.encoders.hub import locate_encoder

SURROGATE, VICTIM = "google/vit-base-patch16-224-in21k", "google/vit-base-patch16-224"
MI_FGSM_STEPS = 4


class VitDistanceClassifier(DistanceClassifier):
    """The distance of the unmodified ViT's class token, in float32."""

    def __init__(self, model: str) -> None:
        nn.Module.__init__(self)
        self.tower = transformers.ViTModel.from_pretrained(locate_encoder(model), add_pooling_layer=False)
        self.mean = self.std = torch.full((3, 1, 1), 0.5)
        self.eval().requires_grad_(False)

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        return self.tower((pixels - self.mean) / self.std).last_hidden_state[:, 0]

    @torch.no_grad()
    def embed_clips(self, clips: list[np.ndarray]) -> np.ndarray:
        return np.stack([self.embed_pixels(self.convert_to_pixels(clip)).mean(0).numpy() for clip in clips])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--train-per-class", type=int, default=4)
    parser.add_argument("--test-per-class", type=int, default=2)
    parser.add_argument("--frames", type=int, default=2)
    options = parser.parse_args()
    table = pd.read_csv(options.data_directory / "ucf101.csv")

    def load_split(split: str, count: int) -> tuple[list[np.ndarray], np.ndarray]:
        rows = table[table.split == split].groupby("label").sample(count, random_state=0)
        paths = (options.data_directory / "ucf101" / name for name in rows.video)
        return [tva.read_video(path, frames=options.frames, size=224) for path in paths], rows.label.to_numpy()

    torch.manual_seed(0)
    victim = VitDistanceClassifier(VICTIM)
    train_clips, train_labels = load_split("train", options.train_per_class)
    head = LogisticRegression(max_iter=1000).fit(victim.embed_clips(train_clips), train_labels)
    clips, labels = load_split("test", options.test_per_class)
    is_correct = head.predict(victim.embed_clips(clips)) == labels
    print(f"clean: {is_correct.sum()} of {len(clips)} correct", flush=True)
    clips, labels = [clips[index] for index in np.flatnonzero(is_correct)], labels[is_correct]

    encoder, baseline = tva.load_encoder(SURROGATE, device="cpu"), VitDistanceClassifier(SURROGATE)
    print(f"strong runs in {encoder.dtype}, with integer_backward={encoder.integer_backward}", flush=True)
    attacks = {
        "strong": lambda clip: tva.attack(clip, encoder, "strong", epsilon=8),
        "stock MI-FGSM": lambda clip: run_plain_loop(baseline, clip, MI_FGSM_STEPS),
    }
    for name, run_attack in attacks.items():
        start = time.process_time()
        adversarial = list(map(run_attack, clips))
        seconds = time.process_time() - start
        success_count = (head.predict(victim.embed_clips(adversarial)) != labels).sum()
        print(f"{name}: {success_count} of {len(clips)} misclassified, in {seconds:.1f} s of CPU time", flush=True)


if __name__ == "__main__":
    main()
