import pytest

from tva.attacks.white_box import FLAG_NAMES
from tva.metrics.self_checks import evaluate_white_box_checks


def list_failures(video_count=20, survivor_count=10, **first_video):
    measurements = {name: [0.0] * video_count for name in FLAG_NAMES} | {"psnr": [30.0]}
    measurements["survived"] = [float(index < survivor_count) for index in range(video_count)]
    for name, value in first_video.items():
        measurements[name][0] = value
    return [check.detail for check in evaluate_white_box_checks(measurements) if not check.passed]


@pytest.mark.parametrize("survivor_count", [0, 10])
def test_no_flag_passes(survivor_count):
    assert not list_failures(survivor_count=survivor_count)


@pytest.mark.parametrize("value", [1.0, float("nan")])
@pytest.mark.parametrize("name", FLAG_NAMES[1:])
def test_each_flag_fails_one_check(name, value):
    (detail,) = list_failures(**{name: value})
    assert ("1 of the 20" if name == "nondeterministic" else "1 of the 10") in detail


def test_one_outlier_in_twenty_is_tolerated_but_no_unusable_gradient():
    assert not list_failures(survivor_count=20, unbounded_failed=1)
    assert list_failures(survivor_count=20, unusable_gradient=1)


@pytest.mark.parametrize("measurements", [{}, {"survived": [1.0]}, {name: [] for name in FLAG_NAMES}])
def test_missing_measurements_fail(measurements):
    assert [check.passed for check in evaluate_white_box_checks(measurements)] == [False]
