"""What a victim's own files say of it: its classes, its input and the public model that it was made from."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

from tva.encoders import hub
from tva.encoders.hub import detect_family, fetch_weights, get_revision, is_import_path, read_config
from tva.encoders.processor import Preprocessing, read_preprocessing
from tva.errors import TvaError
from tva.planning.source_code import check_module_exists
from tva.storage.files import resolve_model_path
from tva.study.weights import GENERIC, Weights

METADATA = (*hub.METADATA_FILES, "README.m[d]")
DEFAULT_FRAMES, DEFAULT_SIZE = 8, 224
ZERO_SHOT = {"xclip": "{}", "clip": "a photo of {}.", "siglip": "This is a photo of {}."}
HEADS = ("ForVideoClassification", "ForImageClassification", "ForImageClassificationWithTeacher")
HEAD_KEYS = ("id2label", "label_names", "problem_type")


@dataclass(frozen=True)
class Model:
    source: dict[str, Any]
    """Its `model` and `revision`, as an encoder's settings have them."""
    directory: Path | None = None
    """Of its metadata. The user's code has none."""

    @classmethod
    def from_name(cls, name: str) -> Model:
        if is_import_path(name):
            file, _, function = name.rpartition(":")
            module = file.removeprefix("./").removesuffix(".py").replace("/", ".")
            if not all(component.isidentifier() for component in (*module.split("."), function)):
                raise TvaError(f"{name!r} is not `module:function`, with the module in the working directory")
            check_module_exists(module)
            return cls({"model": f"{module}:{function}"})
        if Path(name).expanduser().is_file():
            raise TvaError(
                f"{name} is a single file: name a model's directory, or load the file in a `module:function`"
            )
        directory, _ = fetch_weights(Weights(model=name, files=METADATA))
        if not (hub.is_adapter(directory) or (directory / "config.json").exists()):
            raise TvaError(f"the model {name!r} has no config.json")
        revision = get_revision(name, directory)
        return cls({"model": resolve_model_path(name)} | ({"revision": revision} if revision else {}), directory)

    @property
    def name(self) -> str:
        return Weights(**self.source).public_name

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json. Where an adapter replaces the head, the base model's labels are omitted."""
        config = hub.read_model_config(self.directory) if self.directory else {}
        if self.directory and self._has_adapter_head and not (self.directory / "config.json").exists():
            return {key: value for key, value in config.items() if key not in HEAD_KEYS}
        return config

    @property
    def adapter_config(self) -> dict[str, Any]:
        is_adapter = self.directory and hub.is_adapter(self.directory)
        return read_config(self.directory, hub.ADAPTER_CONFIG) if self.directory and is_adapter else {}

    @property
    def _has_adapter_head(self) -> bool:
        module_names = self.adapter_config.get("modules_to_save") or []
        return any(re.search(r"classifier|(^|\.)(head|fc)$", name) for name in module_names)

    @property
    def is_multi_label(self) -> bool:
        """Whether its head has several independent logits."""
        return self.config.get("problem_type") == "multi_label_classification" and len(self._label_names) != 1

    @property
    def _label_names(self) -> list[str]:
        names = self.config.get("id2label") or dict(enumerate(self.config.get("label_names") or []))
        return [str(names[key]) for key in sorted(names, key=int)]

    @property
    def has_head(self) -> bool:
        if self._has_adapter_head or ("pretrained_cfg" in self.config and self.config.get("num_classes")):
            return True
        return any(name.endswith(HEADS) for name in self.config.get("architectures") or [])

    @property
    def prompt(self) -> str | None:
        """The text around a class's name, for a zero-shot model."""
        return None if self.has_head else ZERO_SHOT.get(self.config.get("model_type", ""))

    @property
    def classes(self) -> list[str]:
        """Its head's, unless they are only numbered. The name of a single logit is that of the positive class."""
        names = self._label_names if self.has_head else []
        if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
            return []
        return [f"not {names[0]}", *names] if len(names) == 1 else names

    @property
    def has_family(self) -> bool:
        """Whether a hand-written encoder family reads it."""
        try:
            return bool(self.directory and detect_family(self.directory) != GENERIC)
        except TvaError:
            return False

    def get_generic_config(self) -> dict[str, Any]:
        return self.source | {"family": GENERIC}

    def check_classifier(self) -> None:
        if self.directory and not (self.has_head or self.prompt):
            kind = (self.config.get("architectures") or [self.config.get("model_type")])[0]
            raise TvaError(
                f"{self.name} is a {kind}, which neither classifies nor works zero-shot. Add your head in a "
                "`module:function`, or write a study: config/qa.yaml has one for a chat model"
            )
        stem = "adapter_model" if self.adapter_config else "model"
        if self.directory and "revision" not in self.source and not any(self.directory.glob(f"{stem}*.safetensors")):
            raise TvaError(f"{self.name} has no {stem}.safetensors: save it with `save_pretrained`")

    def _read_preprocessing(self) -> Preprocessing:
        assert self.directory
        return read_preprocessing(hub.find_processor_directory(self.directory))

    def get_input_geometry(self, size: int | None) -> dict[str, int]:
        """Return the `size` of its input, and `resize`, the short side before the centre crop to `size`."""
        if not self.directory:
            return dict.fromkeys(("size", "resize"), size or DEFAULT_SIZE)
        preprocessing = self._read_preprocessing()
        return {"size": preprocessing.size, "resize": max(preprocessing.size, preprocessing.resize or 0)}

    def get_sampling(self, frames: int | None, size: int | None) -> dict[str, Any]:
        """Frames are stored at the processor's `resize`, because the encoder applies the centre crop."""
        if not self.directory:
            return {"frames": frames or DEFAULT_FRAMES, "size": size or DEFAULT_SIZE}
        preprocessing, fixed_frames = self._read_preprocessing(), hub.get_clip_length(self.config)
        # X-CLIP's config leaves out what is at its default.
        fixed_frames = fixed_frames or (8 if self.config.get("model_type") == "xclip" else None)
        for option, requested, required in (("--size", size, preprocessing.size), ("--frames", frames, fixed_frames)):
            if requested and required and requested != required:
                raise TvaError(f"{self.name} takes {option} {required} alone: leave the option out")
        return {
            "frames": fixed_frames or frames or DEFAULT_FRAMES,
            "size": self.get_input_geometry(size)["resize"],
            "fit": "crop" if preprocessing.crops else "squash",
        }

    def find_base_model(self) -> str | None:
        """Return the base model that its adapter config, its model card or its config names, in that precedence."""
        if not self.directory:
            return None
        try:
            card = metadata_load(self.directory / "README.md") if (self.directory / "README.md").exists() else None
        except (ValueError, yaml.YAMLError) as error:
            raise TvaError(f"the model card of {self.name} is not readable, so give --surrogate: {error}") from error
        adapter_base = self.adapter_config.get("base_model_name_or_path")
        if adapter_base and (self.directory / adapter_base).is_dir():
            adapter_base = str((self.directory / adapter_base).resolve())
        base_model = adapter_base or (card or {}).get("base_model") or self.config.get("_name_or_path")
        first = str(base_model[0] if isinstance(base_model, list) else base_model or "")
        # A trainer also records the directory that it read a checkpoint from.
        is_public = re.fullmatch(r"\w[\w.-]*/[\w.-]+", first) or (first and Path(first, "config.json").exists())
        return first if is_public and resolve_model_path(first) != self.source["model"] else None
