"""The user's videos, listed in an index CSV."""

from tva.datasets.index import COLUMNS, find_index, read_index, to_manifest
from tva.datasets.layout import Inputs
from tva.datasets.manifest import Manifest
from tva.errors import TvaError
from tva.study.dataset import Folder


def build(settings: Folder, inputs: Inputs) -> Manifest:
    index = find_index(inputs.root)
    if index is None:
        raise TvaError(f"list the videos in {inputs.root / 'index.csv'}, with the columns {', '.join(COLUMNS)}")
    return to_manifest(read_index(index, inputs.root), settings.classes)
