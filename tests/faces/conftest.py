import numpy as np
import pytest
import skimage.data
from PIL import Image


@pytest.fixture(scope="session")
def scene():
    """Return a function that draws the astronaut's head at each (left, top, side). The face is 0.45 of the side."""
    head = Image.fromarray(skimage.data.astronaut()[10:220, 120:330])

    def draw_scene(*heads, size=(240, 200), mirrored=()):
        image = Image.new("RGB", size, "grey")
        for left, top, side in heads:
            image.paste(head.resize((side, side)), (left, top))
        for left, top, side in mirrored:
            image.paste(head.resize((side, side)).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (left, top))
        return np.array(image)

    return draw_scene
