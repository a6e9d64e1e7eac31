"""SmolVLM's vision tower: a fine-tuned SigLIP, whose connector reads it after the final norm."""

from functools import partial

from tva.encoders.families.siglip import Siglip
from tva.encoders.pretrained import load_backbone

build = partial(load_backbone, Siglip)
