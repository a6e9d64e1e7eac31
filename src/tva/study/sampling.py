"""Settings of frame sampling and resizing."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tva.study.base import BaseConfig

Side = Annotated[int, Field(ge=16, le=4096)]
Fit = Literal["crop", "squash"]
Choice = Literal["first-to-last", "mvbench", "seedbench"]
SPARSE_MIN_SECONDS = 60


class Sampling(BaseConfig):
    size: Side
    """Side length of the square frame, in pixels."""
    fit: Fit = "crop"
    """Resize the short side and keep the centre square, or resize the whole frame to the square."""
    frames: int | None = Field(None, ge=1, le=10_000)
    """The number of frames to sample, uniformly spaced over the clip."""
    choice: Choice = "first-to-last"
    """How `frames` are spaced: from the first frame to the last, or as in that benchmark's reference code."""
    stride: int | None = Field(None, ge=1, le=10_000)
    """Take every n-th frame of the whole video."""
    fps: float | None = Field(None, gt=0, le=240)
    """First resample the video to this frame rate, by timestamp."""

    def is_sparse(self, duration: float) -> bool:
        """Whether this samples a few frames of a long video, for which a frame store would waste disk space."""
        return self.frames is not None and self.choice == "first-to-last" and duration > SPARSE_MIN_SECONDS

    @model_validator(mode="after")
    def _check_frame_selection(self) -> Self:
        if (self.frames is None) == (self.stride is None):
            raise ValueError("set exactly one of `frames` and `stride`")
        if self.stride and self.choice != "first-to-last":
            raise ValueError(f"`choice: {self.choice}` requires `frames`, so it cannot go with `stride`")
        return self
