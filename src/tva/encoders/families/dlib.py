"""dlib's face ResNet. By dlib's threshold, two faces match if their embeddings are less than 0.6 apart."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.encoders.dlib_file import DlibFile
from tva.encoders.face import SIZE, FaceEncoder

CHIP_SIZE, WIDTH = 150, 128
MEAN, STD = (122.782, 117.001, 104.298), 256
STAGES = ((32, 3, 1), (64, 4, 2), (128, 3, 2), (256, 3, 2), (256, 1, 2))  # channels, blocks, stride of the first block


class Chip(nn.Module):
    """The centre crop of the face, with each 2 x 2 pixel cell as 12 channels: see `_load_stem`."""

    def forward(self, faces: Tensor) -> Tensor:
        margin = (SIZE - CHIP_SIZE) // 2
        chips = faces.permute(0, 2, 3, 1)[:, margin:-margin, margin:-margin]
        cells = chips.reshape(-1, CHIP_SIZE // 2, 2, CHIP_SIZE // 2, 6).transpose(2, 3).flatten(3)
        return cells.permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, file: DlibFile, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first = _load_convolution(file, in_channels, out_channels, 3, stride)
        self.second = _load_convolution(file, out_channels, out_channels, 3, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        residual = self.second(self.first(hidden).relu_())
        if self.first.stride != (1, 1):
            # dlib adds tensors of different shapes by padding each with zeros.
            hidden = functional.avg_pool2d(hidden, 2)
            side = hidden.shape[-1] - residual.shape[-1]
            residual = functional.pad(residual, (0, side, 0, side))
            hidden = functional.pad(hidden, (0, 0, 0, 0, 0, residual.shape[1] - hidden.shape[1]))
        return residual.add_(hidden).relu_()


def _load_convolution(file: DlibFile, in_channels: int, out_channels: int, kernel: int, stride: int) -> nn.Conv2d:
    """Load the next convolution, with the affine layer that follows it folded in."""
    layer = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2 if stride == 1 else 0, device="meta")
    sizes = [layer.weight.numel(), out_channels]
    weight, bias = file.pop_layer("con", sum(sizes)).split(sizes)
    scale, shift = file.pop_layer("affine", 2 * out_channels).view(2, out_channels)
    weight = weight.view_as(layer.weight) * scale.view(-1, 1, 1, 1)
    layer.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
    layer.bias = nn.Parameter(bias * scale + shift)
    return layer


def _load_stem(file: DlibFile) -> nn.Conv2d:
    """Convert the 7 x 7 convolution of stride 2 to a 4 x 4 one on 2 x 2 cells, whose CPU backward pass is faster."""
    published = _load_convolution(file, 3, 32, 7, 2)
    cells = functional.pad(published.weight.detach(), (0, 1, 0, 1)).reshape(32, 3, 4, 2, 4, 2)
    stem = nn.Conv2d(12, 32, 4, device="meta")
    stem.weight = nn.Parameter(cells.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2))
    stem.bias = published.bias
    return stem


def build(path: Path, size: int | None, device: torch.device) -> FaceEncoder:
    file = DlibFile(path)
    network = nn.Sequential(_load_stem(file), nn.MaxPool2d(3, 2), nn.ReLU())
    in_channels = 32
    for out_channels, block_count, stride in STAGES:
        for index in range(block_count):
            network.append(Block(file, in_channels, out_channels, 1 if index else stride))
            in_channels = out_channels
    head = nn.Linear(in_channels, WIDTH, bias=False, device="meta")
    head.weight = nn.Parameter(file.pop_layer("fc", in_channels * WIDTH).view(in_channels, WIDTH).T.contiguous())
    file.reject_unexpected_layers()
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), head])
    return FaceEncoder(Chip(), network, width=WIDTH, size=size, mean=MEAN, std=STD)
