"""Compare the white-box attack with torchattacks' PGD and APGD, on small CNNs trained on scikit-learn's digits."""

import argparse
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

from tva.attacks.white_box import ClipAttack, attack_white_box
from tva.metrics.self_checks import evaluate_white_box_checks
from tva.victims.margin import build_margin_function

TRAINING_COUNT, BATCH_SIZE = 1200, 50


def load_images(seed: int) -> tuple[Tensor, Tensor]:
    """Return shuffled images [count, 3, 8, 8] from 0 to 1, with 8-bit values, and their labels."""
    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    images = torch.tensor(digits.images[order] * 255 / 16).round().float() / 255
    return images[:, None].repeat(1, 3, 1, 1), torch.tensor(digits.target[order])


def train_cnn(images: Tensor, labels: Tensor, seed: int, epoch_count: int, training_epsilon: int = 0) -> nn.Module:
    """Train on the first `TRAINING_COUNT` images, with FGSM adversarial training if `training_epsilon` is positive."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Conv2d(3, 12, 3), nn.ReLU(), nn.Conv2d(12, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(256, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epoch_count):
        for indices in torch.randperm(TRAINING_COUNT).split(BATCH_SIZE):
            batch = images[indices].requires_grad_()
            if training_epsilon:
                (gradient,) = torch.autograd.grad(functional.cross_entropy(model(batch), labels[indices]), batch)
                batch = (batch.detach() + training_epsilon / 255 * gradient.sign()).clamp(0, 1)
            optimizer.zero_grad()
            functional.cross_entropy(model(batch), labels[indices]).backward()
            optimizer.step()
    return model.eval().requires_grad_(False)


def run_torchattacks(
    name: str, model: nn.Module, images: Tensor, labels: Tensor, epsilon: int, pass_count: int
) -> Tensor:
    """Return the adversarial images of `PGD`, `APGD-ce` or `APGD-dlr`, rounded to 8 bits as ours are."""
    if "torchattacks" not in sys.modules:
        # The package's own __init__ imports torchvision, which these attacks do not use.
        spec, package = find_spec("torchattacks"), ModuleType("torchattacks")
        package.__path__, package.__spec__ = list(spec.submodule_search_locations), spec
        sys.modules["torchattacks"] = package
    method, _, loss = name.partition("-")
    # The last iterate of PGD needs a pass to be scored, and APGD has one at its start.
    settings = {"loss": loss} if loss else {"alpha": max(0.25, 2.5 / pass_count) * epsilon / 255}
    attack_class = getattr(import_module(f"torchattacks.attacks.{method.lower()}"), method)
    torch.manual_seed(0)
    attack = attack_class(model, eps=epsilon / 255, steps=pass_count - 1, **settings)
    return (255 * attack(images, labels)).round() / 255


def run_white_box(
    model: nn.Module, images: Tensor, labels: Tensor, epsilon: int, pass_count: int | None
) -> tuple[Tensor, list[dict[str, float]]]:
    """Run the gradient attacks for at most `pass_count` passes per image, or the full attack if it is None."""

    def classify(pixels: Tensor) -> Tensor:
        return model(pixels[:, 0].permute(0, 3, 1, 2) / 255)

    clips, results, rows = (255 * images).round().byte().permute(0, 2, 3, 1)[:, None].numpy(), [], []
    for seed, (clip, label) in enumerate(zip(clips, labels.tolist(), strict=True)):
        compute_margin = build_margin_function(classify, clip, label, multi_label=False)
        if pass_count is None:
            adversarial, measurements = attack_white_box(clip, compute_margin, epsilon, seed, "cpu")
            results.append(torch.from_numpy(adversarial))
            rows.append(measurements)
        else:
            attack = ClipAttack(clip, compute_margin, epsilon, seed, torch.device("cpu"))
            results.append(attack.run_gradient_attacks(pass_count).pixels[0])
    return torch.cat(results).permute(0, 3, 1, 2) / 255, rows


def count_correct(model: nn.Module, images: Tensor, labels: Tensor) -> int:
    return int((model(images).argmax(1) == labels).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100, help="the number of held-out images")
    parser.add_argument("--epsilon", type=int, default=32, help="in units of 1/255")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    all_images, all_labels = load_images(arguments.seed)
    images, labels = (tensor[TRAINING_COUNT:][: arguments.images] for tensor in (all_images, all_labels))
    for training_epsilon in (0, arguments.epsilon):
        model = train_cnn(all_images, all_labels, arguments.seed, 12, training_epsilon)
        inputs = model, images, labels, arguments.epsilon
        print(f"{training_epsilon=}: {count_correct(model, images, labels)} of {len(images)} correct when clean")
        for pass_count in (5, 20, 100):
            results = {name: run_torchattacks(name, *inputs, pass_count) for name in ("PGD", "APGD-ce", "APGD-dlr")}
            results["tva"] = run_white_box(*inputs, pass_count)[0]
            print(f"  {pass_count=}:", {name: count_correct(model, result, labels) for name, result in results.items()})
        start_time = time.process_time()
        adversarial, rows = run_white_box(*inputs, None)
        seconds = time.process_time() - start_time
        print(f"  full attack: {count_correct(model, adversarial, labels)} correct, {seconds:.0f} s of CPU time")
        for survived in (0, 1):
            counts = [(row["passes"], row["queries"]) for row in rows if row["survived"] == survived]
            print(f"  {survived=}: median passes and queries {np.median(counts, axis=0) if counts else None}")
        for check in evaluate_white_box_checks({name: [row[name] for row in rows] for name in rows[0]}):
            print(f"  {'passed' if check.passed else 'FAILED'}: {check.detail}")


if __name__ == "__main__":
    main()
