import json
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from face_weights import LANDMARKS
from project import ROOT, TVA, Project, build_small_study
from skimage import data

from tva.video.encode import encode_video

pytestmark = pytest.mark.workflow


def test_a_defence_reruns_no_attack_and_a_study_s_detector_judges_a_file(project):
    project.config["defences"] = {"grey": {"kind": "custom:Grey"}}
    (project.directory / "custom.py").write_text(
        "from tva.defences.transformation import Transformation\n"
        "class Grey(Transformation):\n"
        "    def __call__(self, pixels, span):\n"
        "        return 0 * pixels + 128\n"
    )
    main = project.config["experiments"]["main"]
    main |= {"defences": ["grey"], "draws": 1, "figure": {"kind": "defences"}, "samples": 4}
    main["detect"] = {"lengths": [4], "nuisances": ["scene-cuts"], "fit_on": ["noise"]}
    records = project.run()
    assert sum(record["metrics"]["videos"] for record in records if record["rule"] == "perturb") == 1 + 1 + 2, (
        "only new videos"
    )

    rows = project.read_results()
    accuracy = rows.query("metric == 'accuracy' and attack == 'clean'").set_index("defence").value
    assert accuracy.to_dict() == {"none": 1, "grey": 0.5}
    aucs = rows.query("metric == 'auc'")
    assert set(zip(aucs.defence, aucs.attack, aucs.n, strict=True)) == {
        (detector, attack, 4) for detector in ("drift", "default") for attack in ("noise", "tva")
    }
    cuts = rows.query("metric == 'false_alarms' and nuisance == 'scene-cuts' and defence == 'drift'")
    assert cuts.value.item() >= 2 / 3, "two of each video's three sequences hold a cut"

    command = [
        TVA,
        "detect",
        "data/clips/bars 0.mp4",
        "--json",
        "--detector",
        "reports/small/detectors/main/clips-default-4.json",
    ]
    (verdict,) = json.loads(subprocess.check_output(command, cwd=project.directory))
    assert (verdict["answer"], verdict["sequences"]) == ("not flagged", 3)


def test_faces_are_aligned_attacked_by_a_trained_network_and_verified(tmp_path):
    shutil.copy(ROOT / "tests/support/toy_encoder.py", tmp_path)
    for person, take in product(range(4), range(2)):
        # One photograph in four tints, which is all that the toy encoder sees.
        tinted = (data.astronaut() * np.roll([1, 0.7, 0.7, 0.7], person)[:3] * (1 - take / 100)).astype(np.uint8)
        encode_video(
            tmp_path / f"data/faces/{person}/{take}.avi", [tinted[take:240, 110 + at : 350 + at] for at in range(3)]
        )
    config = build_small_study() | {"weights_dir": str(LANDMARKS.parent)}
    config["datasets"] = {"faces": {"kind": "faces", "landmarks": "{weights_dir}/" + LANDMARKS.name}}
    config["victims"] = {"faces": {"toy": {"kind": "verifier", "backbone": "tiny"}}}
    config["attacks"] = {"network": {"preset": "reface", "generator": {"kind": "reface", "size": 16, "epochs": 1}}}
    config["experiments"] = {"main": {"datasets": ["faces"], "surrogate": "tiny", "attacks": ["network"]}}
    project = Project(tmp_path, config)
    (trained,) = [record for record in project.run() if record["rule"] == "train_generator"]
    assert trained["metrics"]["videos"] == 4
    rows = project.read_results().set_index(["attack", "metric"])
    assert (rows.value["clean", "accuracy"], rows.n["clean", "accuracy"]) == (1, 4)
    assert 0 < rows.max_linf["network", "success_rate"] <= 8
