"""Merged PEFT adapters, against PEFT's unmerged forward pass."""

import json
import shutil

import huggingface_hub
import peft
import pytest
import torch
import transformers
from attack_parts import make_clip
from safetensors.torch import load_file, save_file
from tiny_models import VISION, save_tiny_model

import tva
from tva.audit.models import Model
from tva.encoders.hub import fetch_encoder
from tva.errors import TvaError
from tva.study.classifier import PublishedClassifier as Settings
from tva.victims.kinds.published import PublishedClassifier

PIXELS = torch.from_numpy(make_clip(2))[None]


def save_vit_adapter(root, base_class="ViTModel"):
    torch.manual_seed(0)
    config = transformers.ViTConfig(**VISION, id2label=dict(enumerate("abc")))
    getattr(transformers, base_class)(config).save_pretrained(root / "base")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(root / "base")
    options = {"id2label": dict(enumerate("vwxyz")), "ignore_mismatched_sizes": True}
    model = transformers.ViTForImageClassification.from_pretrained(root / "base", **options)
    lora = peft.LoraConfig(target_modules=["q_proj", "v_proj"], modules_to_save=["classifier"], init_lora_weights=False)
    model = peft.get_peft_model(model, lora).eval()
    model.save_pretrained(root / "adapter")
    return model


def check_logits(directory, model):
    encoder = tva.load_encoder(directory, device="cpu", precision="float32")
    actual = PublishedClassifier(Settings(kind="published", backbone=""), 5, 0, encoder)(PIXELS)
    torch.testing.assert_close(actual[0], model(encoder.preprocess_frames(PIXELS)[0]).logits.mean(0))


def update_adapter_config(directory, **values):
    path = directory / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("base_class", ["ViTModel", "ViTForImageClassification"])
def test_adapter_with_a_new_head_is_merged(tmp_path, base_class):
    model = save_vit_adapter(tmp_path, base_class)
    check_logits(tmp_path / "adapter", model)
    expected_files = {tmp_path / "adapter/adapter_model.safetensors", *(tmp_path / "base").iterdir()}
    assert expected_files <= set(fetch_encoder(tmp_path / "adapter")[1])
    metadata = Model.from_name(str(tmp_path / "adapter"))
    metadata.check_classifier()
    assert (metadata.find_base_model(), metadata.classes) == (str(tmp_path / "base"), [])
    assert metadata.get_sampling(None, None)["size"] == 32


def test_cached_base_model_needs_no_network(tmp_path, monkeypatch):
    model = save_vit_adapter(tmp_path)
    update_adapter_config(tmp_path / "adapter", base_model_name_or_path="some/base")

    def mock_download(name, local_files_only=False, **_):
        assert (name, local_files_only) == ("some/base", True)
        return str(tmp_path / "base")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock_download)
    check_logits(tmp_path / "adapter", model)
    assert Model.from_name(str(tmp_path / "adapter")).find_base_model() == "some/base"


def test_base_weights_in_the_adapter_directory_take_precedence(tmp_path):
    model = save_vit_adapter(tmp_path)
    shutil.copytree(tmp_path / "base", tmp_path / "adapter", dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "base")
    update_adapter_config(tmp_path / "adapter", auto_mapping=None)
    check_logits(tmp_path / "adapter", model)


def test_adapter_with_the_module_names_of_transformers_4_is_merged(tmp_path):
    model, path = save_vit_adapter(tmp_path), tmp_path / "adapter/adapter_model.safetensors"
    tensors = load_file(path)
    for current, previous in (
        ("layers", "encoder.layer"),
        ("q_proj", "attention.query"),
        ("v_proj", "attention.value"),
    ):
        tensors = {key.replace(current, previous): tensor for key, tensor in tensors.items()}
    save_file(tensors, path)
    update_adapter_config(path.parent, target_modules=["query", "value"])
    check_logits(path.parent, model)


@pytest.mark.parametrize("removed", ["0.attention.q_proj.lora_B", "classifier"])
def test_incomplete_adapter_is_rejected(tmp_path, removed):
    save_vit_adapter(tmp_path)
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file({key: tensor for key, tensor in load_file(path).items() if removed not in key}, path)
    with pytest.raises(TvaError, match=f"adapter.*missing_keys.*{removed}"):
        tva.load_encoder(path.parent)


def test_hand_written_family_merges_an_adapter(tmp_path):
    base = transformers.AutoModel.from_pretrained(save_tiny_model("dinov2", tmp_path))
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules=["fc1"], init_lora_weights=False)).eval()
    model.save_pretrained(tmp_path / "adapter")
    encoder = tva.load_encoder(tmp_path / "adapter", device="cpu", precision="float32")
    expected = model(encoder.preprocess_frames(PIXELS)[0]).last_hidden_state
    assert type(encoder).__name__ == "Dinov2"
    torch.testing.assert_close(encoder(PIXELS)[0], expected, atol=1e-4, rtol=1e-4)
