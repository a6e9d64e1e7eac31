"""`tva score`: the mAP of detections in OpenTAD's format."""

import json
from argparse import Namespace

from tva.metrics.opentad_files import score_files


def main(arguments: Namespace) -> int:
    scores = score_files(arguments.detections, arguments.annotations, arguments.tiou, arguments.subset)
    print(json.dumps(scores, indent=2))
    return 0
