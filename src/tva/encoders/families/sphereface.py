"""SphereFace as clcarwin/sphereface_pytorch saves it: sphere20a, without the training head `fc6`."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.face import TEMPLATE, FaceEncoder, Warp, fit_template

ROWS, COLUMNS, WIDTH = 112, 96, 512
STAGES = {1: (64, 3), 2: (128, 5), 3: (256, 9), 4: (512, 3)}  # channels, layers


class Sphere20(nn.Module):
    """A stage is one layer that halves the resolution, then residual pairs of layers."""

    def __init__(self) -> None:
        super().__init__()
        in_channels = 3
        for stage, (out_channels, layer_count) in STAGES.items():
            for layer in range(1, layer_count + 1):
                stride = 2 if layer == 1 else 1
                self.add_module(f"conv{stage}_{layer}", nn.Conv2d(in_channels, out_channels, 3, stride, 1))
                self.add_module(f"relu{stage}_{layer}", nn.PReLU(out_channels))
                in_channels = out_channels
        self.fc5 = nn.Linear(in_channels * (ROWS >> len(STAGES)) * (COLUMNS >> len(STAGES)), WIDTH)

    def forward(self, faces: Tensor) -> Tensor:
        # The network was trained on OpenCV's BGR images.
        hidden = faces.flip(1)
        for stage, (_, layer_count) in STAGES.items():
            hidden = self._run_layer(stage, 1, hidden)
            for layer in range(2, layer_count, 2):
                hidden = hidden + self._run_layer(stage, layer + 1, self._run_layer(stage, layer, hidden))
        return self.fc5(hidden.flatten(1))

    def _run_layer(self, stage: int, layer: int, hidden: Tensor) -> Tensor:
        return self.get_submodule(f"relu{stage}_{layer}")(self.get_submodule(f"conv{stage}_{layer}")(hidden))


def build(path: Path, size: int | None, device: torch.device) -> FaceEncoder:
    with torch.device("meta"):
        network: nn.Module = Sphere20()
    view = Warp(*fit_template(TEMPLATE, ROWS, COLUMNS))
    network = Checkpoint(path).load_module(network, "fc6.")
    return FaceEncoder(view, network, width=WIDTH, size=size, mean=[127.5] * 3, std=128)
