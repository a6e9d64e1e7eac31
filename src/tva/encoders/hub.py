"""Find a model's files, on the Hugging Face hub or on disk, without loading it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tva import plugins
from tva.errors import TvaError
from tva.study.weights import FAMILIES, GENERIC, Weights

FACE_FAMILIES = ("arcface", "cosface", "dlib", "facenet", "sphereface")
FILE_FAMILIES = (*FACE_FAMILIES, "umt")
"""Published as a single file, without a config."""

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# A character class makes a name a pattern, and so optional.
METADATA_FILES = ("config.jso[n]", "adapter_config.jso[n]", "*processor_config.json")

_ENCODER_FILES = ("config.json", "*processor_config.json", "model*.safetensors", "model*.index.json")
_FILES = {
    "languagebind": ("config.json", "pytorch_model.bin"),
    GENERIC: (*_ENCODER_FILES, "*token*.json", "vocab*", "merges*", "*.model"),
}
# A model type and an architecture that transformers lacks. LLaVA-Video shares its type with unrelated layouts.
_AUTHORS_NAMES = {"LanguageBindVideo": "languagebind", "LlavaQwenForCausalLM": "llava-video"}
_TENSOR_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")


def fetch_weights(weights: Weights, **options: Any) -> tuple[Path, list[Path]]:
    """Return the local path of `weights`, downloaded if need be, and the files that they cover.

    The path is a file if `model` is one, or if `files` names just one. Otherwise it is their directory.
    """
    path = Path(weights.model).expanduser()
    if path.is_file():
        return path, [path]
    for pattern in weights.files:
        if not pattern or pattern.startswith("/") or ".." in pattern.split("/"):
            raise TvaError(f"`files` takes patterns of files inside the model's directory, not {pattern!r}")
    directory = path if path.is_dir() else Path(_download_snapshot(weights, **options))
    files = sorted({file for pattern in weights.files for file in directory.glob(pattern) if file.is_file()})
    names = [pattern for pattern in weights.files if not set(pattern) & set("*?[")]
    if missing := [name for name in names if directory / name not in files]:
        raise TvaError(f"the model {weights.model!r} has no {missing[0]}")
    expects_tensors = any(pattern.endswith(_TENSOR_SUFFIXES) for pattern in weights.files)
    if not any(file.suffix in _TENSOR_SUFFIXES or not expects_tensors for file in files):
        raise TvaError(f"the model {weights.model!r} has no weights among {list(weights.files)}: check `files`")
    return (files[0] if len(names) == len(weights.files) == 1 else directory), files


def count_download_bytes(weights: Weights) -> int:
    """Return the size of what `fetch_weights` would download. It fails as that would."""
    patterns = weights.files or (*_ENCODER_FILES, ADAPTER_WEIGHTS)
    files = _download_snapshot(weights.model_copy(update={"files": patterns}), dry_run=True)
    return sum(file.file_size for file in files if file.will_download)


def _download_snapshot(weights: Weights, **options: Any) -> Any:
    if weights.model.startswith((".", "/", "~")):
        raise TvaError(f"{weights.model!r} does not exist. Weights that you prepare by hand are in docs/ports.md")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import DryRunError, GatedRepoError

    # The hub's `*` also matches a slash.
    nested_pattern = "*/" * max((pattern.count("/") + 1 for pattern in weights.files), default=1) + "*"
    try:
        options |= {"allow_patterns": list(weights.files), "ignore_patterns": [nested_pattern]}
        return snapshot_download(weights.model, revision=weights.revision, **options)
    except GatedRepoError as error:
        raise TvaError(f"{weights.model!r} is gated: accept its terms on the hub, and set HF_TOKEN") from error
    except (OSError, ValueError, DryRunError) as error:
        raise TvaError(f"{weights.model!r} is not a file or directory, and the hub did not give it: {error}") from error


def fetch_encoder(model: str | Path, revision: str | None = None, family: str | None = None) -> tuple[Path, list[Path]]:
    """As `fetch_weights`, for what an encoder needs. A pickle is downloaded only if there is no other form."""
    if (path := Path(model).expanduser()).is_file():
        return path, [path]
    if path.suffix in (".dat", *_TENSOR_SUFFIXES) and not path.exists():
        raise TvaError(f"the file {model} does not exist")
    if family in FILE_FAMILIES:
        raise TvaError(f"{model} is not a file, but the family {family!r} is read from one: name that file")
    directory, _ = fetch_weights(Weights(model=str(model), revision=revision, files=METADATA_FILES))
    if not (is_adapter(directory) or (directory / "config.json").exists()):
        raise TvaError(f"the model {str(model)!r} has no config.json")
    family = detect_family(directory, family)
    patterns = _FILES.get(family, _ENCODER_FILES)
    if not is_adapter(directory):
        return fetch_weights(Weights(model=str(model), revision=revision, files=patterns))
    if family in _AUTHORS_NAMES.values():
        raise TvaError(f"{model} has an adapter, which the family {family!r} cannot load: save the merged model")
    adapter_patterns = (*METADATA_FILES, *patterns[1:], ADAPTER_WEIGHTS)
    directory, files = fetch_weights(Weights(model=str(model), revision=revision, files=adapter_patterns))
    return directory, files if _has_base_weights(directory) else [*files, *_fetch_base_model(directory, patterns)[1]]


def is_adapter(directory: Path) -> bool:
    return (directory / ADAPTER_CONFIG).exists()


def find_base_directory(directory: Path) -> Path:
    """Return the directory of an adapter's base weights. For any other model, that is `directory` itself."""
    if not is_adapter(directory) or _has_base_weights(directory):
        return directory
    return _fetch_base_model(directory, ("config.json", "*processor_config.json"))[0]


def find_processor_directory(path: Path) -> Path:
    """Return `path`, or the base model's directory if `path` is an adapter without a processor."""
    return path if path.is_file() or any(path.glob("*processor_config.json")) else find_base_directory(path)


def _has_base_weights(directory: Path) -> bool:
    return (directory / "config.json").exists() and any(directory.glob("model*.safetensors"))


def _fetch_base_model(adapter: Path, patterns: tuple[str, ...]) -> tuple[Path, list[Path]]:
    """Fetch an adapter's base model. A complete cached copy takes precedence, so that jobs need no network."""
    config = read_config(adapter, ADAPTER_CONFIG)
    if not (name := config.get("base_model_name_or_path")):
        raise TvaError(f"the adapter {adapter} has no base_model_name_or_path, and no base weights in its directory")
    model = str(adapter / name) if (adapter / name).is_dir() else name
    weights = Weights(model=model, revision=config.get("revision"), files=patterns)
    with suppress(TvaError):
        directory, files = fetch_weights(weights, local_files_only=True)
        indices = (read_config(directory, file.name) for file in files if file.name.endswith(".index.json"))
        has_shards = all(directory / shard in files for index in indices for shard in index["weight_map"].values())
        if has_shards and any(file.name.endswith("processor_config.json") for file in files):
            return directory, files
    try:
        return fetch_weights(weights)
    except TvaError as error:
        raise TvaError(f"the base model of the adapter {adapter} is unavailable: {error}") from error


def locate_encoder(model: str | Path, revision: str | None = None, family: str | None = None) -> Path:
    """Return an encoder's file or directory."""
    return fetch_encoder(model, revision, family)[0]


def get_revision(model: str, path: Path) -> str | None:
    """Return the hub commit that `model` was fetched to `path` at. The hub's cache keeps it in snapshots/<commit>."""
    return None if Path(model).expanduser().exists() else path.parts[path.parts.index("snapshots") + 1]


def is_import_path(model: str | Path) -> bool:
    """Whether it is a `module:function`, and so has no files."""
    return ":" in str(model) and not Path(model).exists()


def detect_family(path: Path, requested_family: str | None = None) -> str:
    """Return the family of the encoder at a fetched path. A directory's config names it; a file has none."""
    if path.is_file():
        if requested_family and requested_family not in FILE_FAMILIES:
            raise TvaError(
                f"{path} is a single file, so `family` must be {', '.join(FILE_FAMILIES)}, not {requested_family!r}"
            )
        return requested_family or ("dlib" if ".dat" in path.suffixes else "umt")
    config = read_model_config(path)
    if requested_family == GENERIC:
        return requested_family
    model_type = config.get("model_type", "").removesuffix("_vision_model")
    names = [model_type, *(config.get("architectures") or [])]
    family = next((_AUTHORS_NAMES[name] for name in names if name in _AUTHORS_NAMES), model_type)
    if requested_family not in (None, family):
        raise TvaError(f"{path} holds a {family!r} model, not {requested_family!r}: remove `family`")
    return family if family in plugins.list_plugins(FAMILIES) else GENERIC


def read_model_config(directory: Path) -> dict[str, Any]:
    """Return config.json: for an adapter without one, that of its base model."""
    return read_config(directory if (directory / "config.json").exists() else find_base_directory(directory))


def get_clip_length(config: dict[str, Any]) -> int | None:
    """Return the frame count that a video model's config or its vision config declares."""
    entries = [*config.items(), *(config.get("vision_config") or {}).items()]
    pattern = r"(n|num|video|clip)_frames|frames(_per_\w+)?|(clip|video)_len(gth)?"
    return next((value for key, value in entries if isinstance(value, int) and re.fullmatch(pattern, key)), None)


def read_config(directory: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return json.loads((directory / name).read_bytes())
    except (OSError, ValueError) as error:
        raise TvaError(f"{directory} has no readable {name}: {error}") from error
