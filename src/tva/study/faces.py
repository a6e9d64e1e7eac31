"""Settings of the `faces` data set."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tva.storage.files import hash_file
from tva.study.dataset_common import BaseDataset, Task
from tva.study.sampling import Sampling

FACE_SIZE = 200


class Faces(BaseDataset):
    """Clips of people, in one directory per identity. The study reads the aligned face, not the whole frame."""

    kind: Literal["faces"]
    landmarks: str = Field(min_length=1)
    """The path of dlib's shape_predictor_5_face_landmarks.dat."""
    sampling: Sampling = Sampling(size=FACE_SIZE, stride=1)
    """Which of the aligned frames a model sees. The size is always 200."""
    frames: int = Field(32, ge=2, le=10_000)
    """Keep a clip's first run of this many frames with a face, or else its longest run."""
    train_share: float = Field(0.5, gt=0, lt=1)
    """The fraction of identities in the train split; the others are in the test split."""
    seed: int = Field(0, ge=0)
    """Seed of the random split of identities."""

    @property
    def task(self) -> Task:
        return "verification"

    def get_cache_key_settings(self) -> dict[str, Any]:
        """Identify the landmark model by its checksum. If the file is missing, the manifest job reports that."""
        file = Path(self.landmarks).expanduser()
        return super().get_cache_key_settings() | {"landmarks": hash_file(file) if file.is_file() else None}

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.sampling.size != FACE_SIZE:
            raise ValueError(
                f"`sampling.size` must be {FACE_SIZE}, the side of an aligned face; got {self.sampling.size}"
            )
        if not self.sampling.stride or self.sampling.fps:
            raise ValueError(
                "faces keep their frame rate, so `sampling` takes only `stride`; set `frames` on the data set"
            )
        return self
