"""Expectation over transformation (Athalye et al., 2018): each pass applies a newly sampled input defence."""

import torch
from torch import Tensor

from tva.attacks.transform import Transform
from tva.defences.chain import Chain


class ExpectationOverTransformation(Transform):
    pass_count = 0

    def draw(self, copy: int) -> None:
        # Round robin gives the defences equal weight, even with few passes.
        defence = self.settings.defences[self.pass_count % len(self.settings.defences)]
        self.chains = [Chain(defence, self.frames, rng) for rng in self.randoms]
        self.pass_count += 1

    def sources(self, span: slice) -> slice:
        source_spans = [chain.sources(span) for chain in self.chains]
        return slice(min(source.start for source in source_spans), max(source.stop for source in source_spans))

    def pixels(self, pixels: Tensor, span: slice) -> Tensor:
        offset, defended = self.sources(span).start, []
        for chain, clip in zip(self.chains, pixels, strict=True):
            source = chain.sources(span)
            defended.append(chain(clip[source.start - offset : source.stop - offset], span))
        return torch.stack(defended)


build = ExpectationOverTransformation
