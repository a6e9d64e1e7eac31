"""Attention one head at a time, for vision towers in bfloat16 on a CPU.

There the fused kernel is no faster than in float32, and eager attention is slower still: the scores of all heads
together do not fit the cache. One head's do.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION_NAME = "per_head"


def enable_per_head_attention(model: Any) -> None:
    AttentionInterface.register(IMPLEMENTATION_NAME, compute_attention_per_head)
    AttentionMaskInterface.register(IMPLEMENTATION_NAME, sdpa_mask)
    model.set_attn_implementation({"vision_config": IMPLEMENTATION_NAME})


def compute_attention_per_head(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, width]. Masked, causal or grouped-query attention uses the fused kernel."""
    if attention_mask is not None or getattr(module, "is_causal", True) or key.shape != query.shape:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scaled = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    heads = zip(scaled.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), strict=True)
    output = torch.stack([(queries @ keys.T).softmax(-1) @ values for queries, keys, values in heads])
    return output.unflatten(0, query.shape[:2]).transpose(1, 2).contiguous(), None
