"""As `ask`, for a model behind an endpoint. Its rule runs on the submit host, which has network access."""

from tva.jobspec import AskEndpointSpec
from tva.steps.ask import main
from tva.steps.common.runner import run_step

if __name__ == "__main__":
    run_step(main, AskEndpointSpec)
