"""FaceNet as timesler/facenet-pytorch saves it: Inception-ResNet v1, without the training head `logits`."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.face import Axis, FaceEncoder, Warp, build_sequential

WIDTH, EPSILON = 512, 1e-3
# FaceNet has no template: it reads MTCNN's box, resized to a square. This is the mean box in 13 aligned faces, with
# the margin of facenet-pytorch's LFW evaluation (14 of the 160 pixels).
ROWS, COLUMNS = Axis(160, start=0.2, step=1.107), Axis(160, start=34.6, step=0.794)

type Kernel = tuple[int, int]
KERNEL_1X1, KERNEL_3X3 = (1, 1), (3, 3)


def _build_unit(in_channels: int, out_channels: int, kernel: Kernel, stride: int = 1, padded: bool = True) -> nn.Module:
    padding = (kernel[0] // 2, kernel[1] // 2) if padded and stride == 1 else 0
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
    return build_sequential(conv=convolution, bn=nn.BatchNorm2d(out_channels, EPSILON), relu=nn.ReLU())


def _build_chain(channels: list[int], kernels: list[Kernel], last_stride: int = 1) -> nn.Module:
    strides = [1] * (len(kernels) - 1) + [last_stride]
    units = list(map(_build_unit, channels[:-1], channels[1:], kernels, strides, strict=True))
    return nn.Sequential(*units) if len(units) > 1 else units[0]


class Branches(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = branches
        for index, branch in enumerate(branches):
            self.add_module(f"branch{index}", branch)

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cat([branch(hidden) for branch in self.branches], dim=1)


class Residual(Branches):
    """One branch is a 1 x 1 unit; each other branch continues with the kernels of one of `tails`."""

    def __init__(self, channels: int, inner: int, tails: list[list[Kernel]], scale: float, relu: bool = True) -> None:
        kernels = [[KERNEL_1X1, *tail] for tail in ([], *tails)]
        super().__init__(*(_build_chain([channels] + [inner] * len(branch), branch) for branch in kernels))
        self.conv2d = nn.Conv2d(inner * len(kernels), channels, 1)
        self.scale, self.relu = scale, relu

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.scale * self.conv2d(super().forward(hidden))
        return hidden.relu() if self.relu else hidden


class UnitLength(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(embeddings)


def _build_reduction(*branches: list[int]) -> Branches:
    """Halve the resolution in branches with these channels, and by pooling."""
    kernels: list[list[Kernel]] = [[KERNEL_3X3], [KERNEL_1X1, KERNEL_3X3], [KERNEL_1X1, KERNEL_3X3, KERNEL_3X3]]
    chains = (_build_chain(channels, kernels[len(channels) - 2], last_stride=2) for channels in branches)
    return Branches(*chains, nn.MaxPool2d(3, 2))


def build_inception_resnet() -> nn.Sequential:
    return build_sequential(
        conv2d_1a=_build_unit(3, 32, KERNEL_3X3, stride=2),
        conv2d_2a=_build_unit(32, 32, KERNEL_3X3, padded=False),
        conv2d_2b=_build_unit(32, 64, KERNEL_3X3),
        shrink=nn.MaxPool2d(3, 2),
        conv2d_3b=_build_unit(64, 80, KERNEL_1X1),
        conv2d_4a=_build_unit(80, 192, KERNEL_3X3, padded=False),
        conv2d_4b=_build_unit(192, 256, KERNEL_3X3, stride=2),
        repeat_1=nn.Sequential(*(Residual(256, 32, [[KERNEL_3X3], [KERNEL_3X3, KERNEL_3X3]], 0.17) for _ in range(5))),
        mixed_6a=_build_reduction([256, 384], [256, 192, 192, 256]),
        repeat_2=nn.Sequential(*(Residual(896, 128, [[(1, 7), (7, 1)]], 0.1) for _ in range(10))),
        mixed_7a=_build_reduction([896, 256, 384], [896, 256, 256], [896, 256, 256, 256]),
        repeat_3=nn.Sequential(*(Residual(1792, 192, [[(1, 3), (3, 1)]], 0.2) for _ in range(5))),
        block8=Residual(1792, 192, [[(1, 3), (3, 1)]], 1, relu=False),
        average=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        last_linear=nn.Linear(1792, WIDTH, bias=False),
        last_bn=nn.BatchNorm1d(WIDTH, EPSILON),
        unit_length=UnitLength(),
    )


def build(path: Path, size: int | None, device: torch.device) -> FaceEncoder:
    with torch.device("meta"):
        network = build_inception_resnet()
    loaded = Checkpoint(path).load_module(network, "logits.")
    return FaceEncoder(Warp(ROWS, COLUMNS), loaded, width=WIDTH, size=size, mean=[127.5] * 3, std=128)
