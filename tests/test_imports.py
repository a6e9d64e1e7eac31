import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "forbidden_libraries"),
    [
        ("tva.cli.main, tva.pipeline.rules", {"torch", "numpy", "pandas", "mlflow"}),
        ("tva.cli.audit, tva.cli.check, tva.cli.export", {"torch", "pandas", "decord"}),
        ("tva.pipeline.fork_server", {"numpy", "pydantic"}),
        ("tva.steps.perturb, tva.steps.embed, tva.steps.train, tva.steps.infer, tva.steps.align", {"decord", "mlflow"}),
    ],
)
def test_heavy_or_unsafe_libraries_are_not_imported(modules, forbidden_libraries):
    code = f"import sys, {modules}; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not forbidden_libraries & set(result.stdout.split())
