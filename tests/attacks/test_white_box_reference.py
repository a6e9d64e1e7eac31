"""Compare the white-box attack with torchattacks at equal passes, on the benchmark's adversarially trained CNN."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.skipif(find_spec("torchattacks") is None, reason="pip install --no-deps torchattacks==3.5.1")
EPSILON, PASS_COUNT, IMAGE_COUNT = 32, 22, 50


@pytest.fixture
def benchmark():
    yield SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/white_box.py")))
    for name in [name for name in sys.modules if name.startswith("torchattacks")]:
        del sys.modules[name]


def test_at_least_as_strong_as_pgd_and_apgd(benchmark):
    images, labels = benchmark.load_images(0)
    model = benchmark.train_cnn(images, labels, 0, 12, EPSILON)
    images, labels = images[benchmark.TRAINING_COUNT :][:IMAGE_COUNT], labels[benchmark.TRAINING_COUNT :][:IMAGE_COUNT]
    arguments = model, images, labels, EPSILON, PASS_COUNT
    correct_count = benchmark.count_correct(model, benchmark.run_white_box(*arguments)[0], labels)
    assert 0 < correct_count < benchmark.count_correct(model, images, labels)
    for name in ("PGD", "APGD-ce", "APGD-dlr"):
        assert correct_count <= benchmark.count_correct(model, benchmark.run_torchattacks(name, *arguments), labels)
