"""Multiple-choice questions about the test clips of a classification data set, made from their class labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tva.datasets.layout import Inputs, get_class_index
from tva.datasets.manifest import Manifest, Question, Sample
from tva.errors import TvaError
from tva.storage.files import compute_digest
from tva.study.questions import LabelQuestions, QuestionTemplate


def build(settings: LabelQuestions, inputs: Inputs) -> Manifest:
    source = inputs.get_labelled_source(settings.source)
    # Skipped clips get questions too, so that they count as expected and their absence changes no other question.
    clips = [clip for clip in (*source.samples, *source.skipped) if clip.split == "test"]
    questions = defaultdict(list)
    for task, template in settings.tasks.items():
        for name, question in generate_questions(task, template, clips, source.classes, settings.seed):
            questions[name].append(question)

    def attach_questions(samples: Sequence[Sample]) -> tuple[Sample, ...]:
        selected = (sample for sample in samples if sample.id in questions)
        return tuple(
            clip.model_copy(update={"label": None, "questions": tuple(questions[clip.id])}) for clip in selected
        )

    return Manifest(classes=(), samples=attach_questions(source.samples), skipped=attach_questions(source.skipped))


def generate_questions(
    task: str, template: QuestionTemplate, clips: Sequence[Sample], classes: Sequence[str], seed: int
) -> Iterator[tuple[str, Question]]:
    answers: dict[int | None, str] = {get_class_index(name, classes): text for name, text in template.answers.items()}
    order = sorted(
        (clip.label, compute_digest([seed, task, clip.id]), clip.id) for clip in clips if clip.label in answers
    )
    if not order:
        raise TvaError(f"the classes of the task {task!r} have no test clip")
    # Assigning the correct letter round-robin, class by class, balances it over the task and within each class.
    for index, (label, clip_seed, name) in enumerate(order):
        answer, answer_index = answers[label], index % template.options
        wrong_options = sorted(
            template.get_wrong_options(answer), key=lambda option: compute_digest([clip_seed, option])
        )
        options = wrong_options[: template.options - 1]
        options.insert(answer_index, answer)
        text = template.question
        yield name, Question(id=f"{task}/{name}", task=task, text=text, options=tuple(options), answer=answer_index)
