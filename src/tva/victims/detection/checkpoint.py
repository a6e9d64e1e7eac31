"""OpenTAD's checkpoints, loaded strictly."""

import pickle
import re
from pathlib import Path
from zipfile import is_zipfile

import torch
from torch import Tensor

from tva.errors import TvaError
from tva.storage.state_keys import check_state_dict

type StateDict = dict[str, Tensor]

BACKBONE_PREFIX = "backbone.model.backbone."

# Applied in order, to convert an OpenTAD state_dict key to tva's.
_RENAMES = {
    r"^backbone\.model\.backbone\.blocks\.(\d+)\.adapter\.": r"adapters.\1.",
    r"\.(up|down)_proj\.": r".\1.",
    r"\.dwconv\.": ".temporal.",
    r"^projection\.": "network.",
    r"^neck\.fpn_norms\.": "network.neck.",
    r"^rpn_head\.loss_normalizer$": "typical_positives",
    r"^rpn_head\.scale\.(\d+)\.scale$": r"network.head.scales.\1",
    r"^rpn_head\.(\w+)_convs\.": r"network.head.\1.layers.",
    r"^rpn_head\.(\w+)_head\.": r"network.head.\1.output.",
    r"\.cls\.": ".classifier.",
    r"\.reg\.": ".regressor.",
    r"\.cls_(start|end)\.": r".\1s.",
    # Blocks of the trunk.
    r"\.(ln1|ln)\.": ".mixer_norm.",
    r"\.(ln2|gn)\.": ".mlp_norm.",
    r"\.drop_path_(attn|out)\.": ".mixer_scale.",
    r"\.drop_path_mlp\.": ".mlp_scale.",
    r"\.mlp\.0\.": ".mlp.up.",
    r"\.mlp\.[23]\.": ".mlp.down.",
    r"\.attn\.(query|key|value)\.": r".\1.linear.",
    r"\.attn\.(query|key|value)_conv\.": r".\1.",
    r"\.attn\.(query|key|value)_norm\.": r".\1.norm.",
    r"\.attn\.proj\.": ".output.",
    r"\.fc\.": ".instant.",
    r"\.global_fc\.": ".instant_gate.",
    r"\.convw\.": ".narrow.",
    r"\.convkw\.": ".wide.",
    r"\.psi\.": ".local_gate.",
    # DyFADet's head.
    r"\.dynamic_convs\.0\.": ".from_finer.",
    r"\.dynamic_convs\.1\.": ".from_coarser.",
    r"\.depth_module\.": ".fuse.",
    r"\.kernel_conv\.(gate\.)?gate_conv\.": ".gate.",
    r"\.kernel_conv\.(conv|norm)\.": r".kernel_\1.",
    r"\.scale_weight$": ".neighbour_weight",
    r"\.output_weight$": ".own_weight",
}


def convert_opentad_key(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def read_checkpoint(path: Path) -> tuple[StateDict, StateDict]:
    """The detector's weights under tva's keys, and the backbone's, if there are any, under OpenTAD's keys."""
    detector, backbone = {}, {}
    for stored_key, value in _read_inference_weights(path).items():
        key = stored_key.removeprefix("module.")
        if key.startswith(BACKBONE_PREFIX) and ".adapter." not in key:
            backbone[key.removeprefix(BACKBONE_PREFIX)] = value
        elif not key.endswith(".shift_conv.weight"):  # A constant that only shifts features in time.
            detector[convert_opentad_key(key)] = value
    return detector, backbone


def _read_inference_weights(path: Path) -> StateDict:
    """The exponential moving average (EMA), or the trained weights if the checkpoint has none."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # torch raises the same error for any file that is not a zip archive, such as an empty or failed download.
        if not is_zipfile(path):
            raise TvaError(f"cannot read the checkpoint {path}: it is not a zip archive of plain tensors") from error
        raise TvaError(f"{path} is not a checkpoint of plain tensors, and nothing else is safe to load") from error
    except (OSError, RuntimeError, EOFError, LookupError) as error:
        raise TvaError(f"cannot read the checkpoint {path}: {error!r}") from error
    state = content.get("state_dict_ema") or content.get("state_dict") if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise TvaError(f"{path} is not an OpenTAD checkpoint: it has no weights under `state_dict_ema` or `state_dict`")
    return state


def conform_state_dict(actual: StateDict, expected: StateDict, path: Path, model_name: str) -> StateDict:
    """Reshape `actual` like `expected`. Their keys must be equal, and their shapes too, apart from axes of length 1."""
    reshaped = actual | {
        key: actual[key].reshape(tensor.shape)
        for key, tensor in expected.items()
        if key in actual and actual[key].squeeze().shape == tensor.squeeze().shape
    }
    check_state_dict(path, model_name, reshaped, expected)
    return reshaped
