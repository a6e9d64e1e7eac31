import json
import subprocess
import sys

import numpy as np
import pytest

from tva.datasets.manifest import Question
from tva.errors import TvaError
from tva.victims.language.asking import ask_questions
from tva.victims.language.base import LanguageModel, Prompt
from tva.victims.language.prompts import build_prompt

QUESTION = Question(id="q7", task="t", text="What is {it}?", options=(" cat ", "dog {0}"), answer=0)
CLIP = (np.zeros((1, 2, 2, 3), np.uint8), np.zeros(1))


class StubModel(LanguageModel):
    def __init__(self, *outputs):
        self.outputs = iter(outputs)

    def generate(self, conversations):
        return ([next(self.outputs) for _ in conversation.prompts] for conversation in conversations)

    likelihoods = generate


def test_prompts_equal_the_benchmark_templates():
    mvbench = build_prompt(QUESTION, "mvbench", "generation")
    body = "Question: What is {it}?\nOptions:\n(A) cat\n(B) dog {0}\nOnly give the best option."
    assert mvbench == Prompt(mvbench.system + body, mvbench.system, "Best option:(")
    assert build_prompt(QUESTION, "seedbench", "letter-likelihood") == Prompt(
        "What is {it}?\nA. cat\nB. dog {0}\nAnswer with the option's letter from the given choices directly.",
        continuations=("A", "B"),
    )
    assert build_prompt(QUESTION, "seedbench", "option-likelihood") == Prompt(
        "Question: What is {it}?\nAnswer:", continuations=("cat", "dog {0}")
    )


def test_more_options_than_letters_are_rejected():
    with pytest.raises(TvaError, match="'q7' has 27 options"):
        build_prompt(QUESTION.model_copy(update={"options": ("x",) * 27}), "plain", "generation")


def test_replies_are_kept_and_an_empty_one_is_unparsed():
    clips = iter([(*CLIP, [QUESTION] * 2), (*CLIP, [QUESTION])])
    assert list(ask_questions(StubModel("B) dog", "", " A)"), clips, "mvbench", "generation")) == [
        [{"choice": 1, "reply": "B) dog"}, {"choice": None, "reply": ""}],
        [{"choice": 0, "reply": " A)"}],
    ]


def test_the_most_likely_option_is_selected_and_a_tie_is_unparsed():
    [answers] = ask_questions(
        StubModel([-2.0, -1.0], [-1.0, -1.0]), [(*CLIP, [QUESTION] * 2)], "plain", "letter-likelihood"
    )
    assert json.loads(json.dumps(answers)) == [
        {"choice": 1, "reply": "", "likelihoods": [-2, -1]},
        {"choice": None, "reply": "", "likelihoods": [-1, -1]},
    ]


@pytest.mark.parametrize("value", [float("nan"), float("-inf")])
def test_a_likelihood_that_is_not_finite_is_an_error(value):
    with pytest.raises(TvaError, match="q7"):
        list(ask_questions(StubModel([-1.0, value]), [(*CLIP, [QUESTION])], "plain", "option-likelihood"))


def test_asking_an_endpoint_imports_no_torch():
    modules = "tva.victims.language.asking, tva.victims.language.kinds.endpoint"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
