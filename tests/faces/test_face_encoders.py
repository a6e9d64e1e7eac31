import io
import json
import subprocess
from fractions import Fraction

import numpy as np
import pytest
import torch
from face_weights import LANDMARKS, RESNET
from skimage.transform import SimilarityTransform, warp
from torch import nn

import tva
from tva.encoders.checkpoint import Checkpoint
from tva.encoders.families import arcface, facenet, sphereface
from tva.encoders.hub import FACE_FAMILIES
from tva.errors import TvaError
from tva.executables import get_python_with_library
from tva.faces.alignment import aligned_faces
from tva.video.encode import encode_video

EYES = {"arcface": [(38.2946, 51.6963), (73.5318, 51.5014)], "sphereface": [(30.2946, 51.6963), (65.5318, 51.5014)]}
DLIB_REFERENCE_SCRIPT = """
import io, json, sys, dlib, numpy
images = numpy.load(io.BytesIO(sys.stdin.buffer.read()))
detect, predict = dlib.get_frontal_face_detector(), dlib.shape_predictor(sys.argv[1])
describe = dlib.face_recognition_model_v1(sys.argv[2]).compute_face_descriptor
shapes = {name: predict(image, detect(image, 1)[0]) for name, image in images.items()}
print(json.dumps({
    "points": {name: [(point.x, point.y) for point in shape.parts()] for name, shape in shapes.items()},
    "chip_embedding": list(describe(images["face"][25:175, 25:175].copy())),
    "scene_embedding": list(describe(images["scene"], shapes["scene"])),
}))
"""


def build_small_iresnet():
    """An iresnet with depths and widths of no published model, so that they must be inferred from the file."""
    sizes = Checkpoint.__new__(Checkpoint)
    sizes.tensors = {"prelu.weight": torch.empty(4), "features.weight": torch.empty(16)}
    for stage, (depth, width) in enumerate([(1, 4), (2, 8), (3, 8), (1, 12)], 1):
        sizes.tensors |= {f"layer{stage}.{block}.conv1.weight": torch.empty(width) for block in range(depth)}
    return arcface.build_iresnet(sizes)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Seeded weights, saved as the published ones are: with their heads, and in the format before PyTorch 1.6."""
    directory = tmp_path_factory.mktemp("face-models")
    torch.manual_seed(0)
    networks = {
        "arcface": (build_small_iresnet(), []),
        "facenet": (facenet.build_inception_resnet(), ["logits.weight", "logits.bias"]),
        "sphereface": (sphereface.Sphere20(), ["fc6.weight"]),
    }
    for family, (network, heads) in networks.items():
        state = {key: value for key, value in network.state_dict().items() if "num_batches" not in key}
        torch.save(
            state | dict.fromkeys(heads, torch.ones(1)), directory / family, _use_new_zipfile_serialization=False
        )
    return {family: directory / family for family in networks} | {"cosface": directory / "arcface", "dlib": RESNET}


@pytest.fixture(scope="module")
def encoders(files):
    return {family: tva.load_encoder(files[family], family, device="cpu", precision="float32") for family in files}


@pytest.fixture(scope="module")
def face(tmp_path_factory, scene):
    path = tmp_path_factory.mktemp("face") / "clip.avi"
    encode_video(path, [scene((10, 0, 200))])
    [(_, face)] = aligned_faces(path, LANDMARKS)
    return torch.from_numpy(face)[None, None]


def get_model_crop(encoder, face):
    return encoder.view(face[0].permute(0, 3, 1, 2).float())[0].permute(1, 2, 0).round().byte().contiguous().numpy()


@pytest.fixture(scope="module")
def dlib_reference(scene, face, encoders):
    """dlib's landmarks and embeddings for the scene, the aligned face, and each model's crop of it."""
    images, views = io.BytesIO(), {family: get_model_crop(encoders[family], face) for family in EYES}
    np.savez(images, scene=scene((10, 0, 200)), face=face[0, 0].numpy(), **views)
    command = [get_python_with_library("dlib"), "-c", DLIB_REFERENCE_SCRIPT, LANDMARKS, RESNET]
    return json.loads(subprocess.check_output(command, input=images.getvalue()))


def get_eye_positions(dlib_reference, name):
    return np.reshape(dlib_reference["points"][name][:4], (2, 2, 2)).mean(1)[::-1]


def test_the_embedding_is_that_of_dlib(face, dlib_reference):
    embedding = tva.load_encoder(RESNET, device="cpu", precision="float32")(face).flatten()
    torch.testing.assert_close(embedding, torch.tensor(dlib_reference["chip_embedding"]), atol=1e-5, rtol=0)
    # dlib's pipeline finds slightly different landmarks. Its match threshold is 0.6.
    assert torch.dist(embedding, torch.tensor(dlib_reference["scene_embedding"])) < 0.15


@pytest.mark.parametrize("family", EYES)
def test_eye_positions_match_the_published_template(dlib_reference, family):
    np.testing.assert_allclose(get_eye_positions(dlib_reference, family), EYES[family], atol=2.5)


def test_the_warp_interpolates_as_scikit_image_does(encoders, face):
    view = encoders["arcface"].view
    column_positions, row_positions = view.columns.T @ torch.arange(200.0), view.rows @ torch.arange(200.0)
    step = float(column_positions[-1] - column_positions[0]) / 111
    to_face = SimilarityTransform(
        scale=step, translation=(float(column_positions[0]), float(row_positions[-1]) - 111 * step)
    )
    expected = warp(face[0, 0].numpy(), to_face, output_shape=(112, 112), mode="edge", preserve_range=True)
    np.testing.assert_allclose(get_model_crop(encoders["arcface"], face), expected, atol=0.6)


@pytest.mark.parametrize(
    ("family", "first_layer", "expected"),
    [("arcface", "conv1", [1, 0.2, -1]), ("sphereface", "conv1_1", np.array([-127.5, 25.5, 127.5]) / 128)],
)
def test_channels_reach_the_network_in_its_order_and_range(encoders, family, first_layer, expected):
    inputs = []
    with (
        encoders[family]
        .blocks[0]
        .get_submodule(first_layer)
        .register_forward_pre_hook(lambda _, args: inputs.extend(args))
    ):
        encoders[family](torch.tensor([255, 153, 0]).expand(1, 1, 200, 200, 3))
    np.testing.assert_allclose(inputs[0].mean((0, 2, 3)), expected, atol=1e-5)


@pytest.mark.parametrize(("family", "count"), [("facenet", 23_482_624), ("sphereface", 22_670_656)])
def test_parameter_counts_match_the_published_networks(encoders, family, count):
    assert sum(map(torch.numel, encoders[family].parameters())) == count


@pytest.mark.parametrize("family", FACE_FAMILIES)
def test_each_frame_gives_one_embedding_and_a_gradient(encoders, family):
    encoder = encoders[family]
    clips = torch.randint(256, (2, 2, 90, 90, 3), generator=torch.Generator().manual_seed(0)).float().requires_grad_()
    features = encoder(clips)
    assert features.shape == (2, 2, 1, encoder.width)
    encoder.pool(features)[..., 0].sum().backward()
    assert (clips.grad.flatten(2).abs().amax(2) > 0).all()
    torch.testing.assert_close(encoder(clips[1:, 1:]), features[1:, 1:], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["arcface", "dlib", "facenet", "sphereface"])
def test_bfloat16_agrees_with_float32(files, encoders, face, family):
    bfloat16_features = tva.load_encoder(files[family], family, device="cpu", precision="bfloat16")(face)
    assert bfloat16_features.dtype == torch.bfloat16
    assert nn.functional.cosine_similarity(bfloat16_features.float(), encoders[family](face), dim=-1) > 0.995


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layer2.1.bn3.bias": None}, "1 missing_keys.*layer2.1.bn3.bias"),
        ({"unexpected.bias": torch.zeros(1)}, "unexpected_keys"),
        ({"fc.bias": torch.zeros(1)}, "does not fit"),
        ({"fc.bias": 1}, "fc.bias is not a floating-point tensor"),
        ({"fc.bias": Fraction(1)}, "a pickle can run code"),
    ],
)
def test_mismatched_weights_are_rejected(tmp_path, overrides, message):
    state = {key: value for key, value in (build_small_iresnet().state_dict() | overrides).items() if value is not None}
    torch.save(state, tmp_path / "backbone.pth")
    with pytest.raises(TvaError, match=message):
        tva.load_encoder(tmp_path / "backbone.pth", "arcface")


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("arcface", {"family": "facenet"}, "`family`"),
        ("sphereface", {"family": "arcface"}, "`family`"),
        ("arcface", {}, "`family`"),
        ("arcface", {"family": "siglip"}, "must be arcface, cosface"),
        ("arcface", {"family": "dlib"}, "not dlib's"),
        ("dlib", {"family": "arcface"}, "dlib_face_recognition"),
        ("dlib", {"size": 150}, "remove `size`"),
    ],
)
def test_a_wrong_family_or_size_is_explained(files, file, options, message):
    with pytest.raises(TvaError, match=message):
        tva.load_encoder(files[file], **options)


def test_a_wrong_file_is_explained(tmp_path):
    (tmp_path / "truncated.dat").write_bytes(RESNET.read_bytes()[:1_000_000])
    (tmp_path / "empty.pth").touch()
    for path, family, message in [
        (tmp_path / "truncated.dat", None, "truncated or corrupt"),
        (LANDMARKS, None, "not dlib's"),
        (tmp_path / "empty.pth", "facenet", "no readable weights"),
        ("models/missing.dat", None, "does not exist"),
        (tmp_path, "arcface", "name that file"),
    ]:
        with pytest.raises(TvaError, match=message):
            tva.load_encoder(path, family)
