"""Selection of the frames in a directory of images."""

import pytest

from tva.errors import TvaError
from tva.video.image_sequence import list_images


def list_image_names(directory, names):
    for name in names:
        (directory / name).touch()
    return [path.name for path in list_images(directory)]


def format_names(*templates):
    return [template.format(index) for template in templates for index in (9, 10, 11)]


@pytest.mark.parametrize(
    "flow_templates", [("flow_x_{:05}.jpg", "flow_y_{:05}.jpg"), ("x_{:05}.jpg", "y_{:05}.jpg"), ("flow_{}.png",)]
)
def test_flow_images_are_left_out(tmp_path, flow_templates):
    expected = format_names("img_{:05}.jpg")
    assert list_image_names(tmp_path, expected + format_names(*flow_templates)) == expected


@pytest.mark.parametrize(
    "names",
    [
        format_names("{}.png"),
        format_names("x_{}.png"),
        format_names("v_Archery_g01_c02-{}.jpg"),
        ["1.png", "2.jpg", "3.JPG"],
        ["first.png", "second.png", "third.png"],
        ["frame_1_0.50.jpg", "frame_2_1.00.jpg", "frame_3_1.50.jpg"],
        ["12-00-00.jpg", "12-00-30.jpg", "12-01-00.jpg", "12-01-30.jpg"],
        ["20240101_120000_1.jpg", "20240101_120000_2.jpg", "20240101_120001_1.jpg"],
        ["only.png"],
    ],
)
def test_a_single_sequence_is_read_whole(tmp_path, names):
    assert list_image_names(tmp_path, names) == names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (format_names("left_{}.png", "right_{}.png"), "left_9.png, right_9.png"),
        (format_names("cam1_{}.png", "cam2_{}.png"), "cam1_9.png, cam2_9.png"),
        (format_names("000001_{}.png", "000002_{}.png"), "000001_9.png, 000002_9.png"),
        (format_names("{}.jpg", "{}.png"), "9.jpg, 9.png"),
        (format_names("{}.jpg", "{}_mask.png"), "9.jpg, 9_mask.png"),
        (format_names("flow_x_{}.jpg", "flow_y_{}.jpg"), "flow_x_9.jpg, flow_y_9.jpg"),
        (format_names("flower_{}.jpg", "tree_{}.jpg"), "flower_9.jpg, tree_9.jpg"),
        ([*format_names("{}.jpg"), "cover.jpg"], "9.jpg, cover.jpg"),
    ],
)
def test_mixed_sequences_are_rejected_by_file_name(tmp_path, names, message):
    with pytest.raises(TvaError, match=message):
        list_image_names(tmp_path, names)
