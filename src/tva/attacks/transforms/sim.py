"""Scale invariance (Lin et al., 2020): copy k is divided by 2^k."""

from torch import Tensor

from tva.attacks.transform import Transform


class ScaleInvariance(Transform):
    def draw(self, copy: int) -> None:
        self.divisor = 2**copy

    def pixels(self, pixels: Tensor, span: slice) -> Tensor:
        return pixels / self.divisor


build = ScaleInvariance
