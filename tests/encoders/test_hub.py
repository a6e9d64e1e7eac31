from unittest.mock import MagicMock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import filter_repo_objects
from tiny_models import save_tiny_model

from tva import plugins
from tva.encoders.hub import FACE_FAMILIES, detect_family, fetch_weights, locate_encoder
from tva.errors import TvaError
from tva.study.video_llms import VideoChat2
from tva.study.weights import FAMILIES, Weights


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A directory that mocks every hub repository, with the hub's pattern matching."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    remote.mkdir()

    def mock_download(model, revision, **patterns):
        names = [str(file.relative_to(remote)) for file in remote.rglob("*.*")]
        for name in filter_repo_objects(names, **patterns):
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            (cache / name).write_bytes((remote / name).read_bytes())
        return str(cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock_download)
    return remote


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()


def test_only_top_level_files_that_match_are_downloaded(repository):
    create_files(repository, "config.json", "model.safetensors", "pytorch_model.bin", "onnx/config.json")
    directory, files = fetch_weights(Weights(model="some/model"))
    assert [file.name for file in files] == ["config.json", "model.safetensors"]
    assert sorted(directory.rglob("*")) == files


def test_single_named_file_is_the_path_regardless_of_other_cached_files(repository):
    create_files(repository, "stage1.pth", "stage3.pth")
    fetch_weights(Weights(model="some/model", files=["stage3.pth"]))
    path, files = fetch_weights(Weights(model="some/model", files=["stage1.pth"]))
    assert path.name == "stage1.pth"
    assert fetch_weights(Weights(model=str(path))) == (path, files) == (path, [path])


@pytest.mark.parametrize(("family", "pickles"), [("dinov2", False), ("languagebind", True)])
def test_a_pickle_is_downloaded_only_where_there_is_no_other_form(repository, family, pickles):
    create_files(save_tiny_model(family, repository), "pytorch_model.bin")
    assert (locate_encoder("some/model") / "pytorch_model.bin").exists() == pickles


@pytest.mark.parametrize("family", sorted({*plugins.list_plugins(FAMILIES)} - {*FACE_FAMILIES, "generic"}))
def test_family_is_inferred_from_the_files(tmp_path, family):
    assert detect_family(save_tiny_model(family, tmp_path)) == family


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["config.json", "stage3.pth"], "has no stage3.pth"),
        (["*.json", "*.safetensors"], "has no weights"),
        (["../*.bin"], "inside the model's directory"),
        ([], "has no weights"),
    ],
)
def test_unavailable_files_are_named(tmp_path, files, message):
    create_files(tmp_path, "config.json", "pytorch_model.bin")
    with pytest.raises(TvaError, match=message):
        fetch_weights(Weights(model=str(tmp_path), files=files))


def test_vicuna_is_never_requested_from_the_hub(repository, monkeypatch):
    create_files(repository, "tokenizer.model", "pytorch_model.bin")
    monkeypatch.chdir(repository)
    with pytest.raises(TvaError, match=r"vicuna-7b-v0.*by hand"):
        fetch_weights(VideoChat2().vicuna)


def test_gated_repository_error_mentions_the_token(monkeypatch):
    def raise_gated_error(*_, **__):
        raise GatedRepoError("403", response=MagicMock())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_gated_error)
    with pytest.raises(TvaError, match="HF_TOKEN"):
        fetch_weights(Weights(model="some/model"))
