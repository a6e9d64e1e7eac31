"""The `chat` kind against transformers' reference path: one prompt at a time, with no padding and no reuse."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tiny_chat import save_tiny_chat, save_tiny_qwen
from transformers.video_utils import VideoMetadata

from tva.datasets.manifest import Question
from tva.errors import TvaError
from tva.study.chat import Chat
from tva.victims.language.asking import ask_questions
from tva.victims.language.attention import enable_per_head_attention
from tva.victims.language.base import Conversation, Prompt
from tva.victims.language.kinds.chat import build

PROMPTS = (
    Prompt("What is it?", continuations=("A", "B", "C")),
    Prompt("Which of these happens last?", "Look closely.", "Best:", (" A", " a longer one")),
    Prompt("Who?", reply_start="It is", continuations=(" Bob", " Al", " nobody at all")),
)
RNG = np.random.default_rng(0)
CONVERSATIONS = [
    Conversation(RNG.integers(0, 256, (4, *size, 3), dtype=np.uint8), np.array([1.0, 3, 5, 7]), prompts)
    for size, prompts in [((32, 48), PROMPTS), ((64, 32), PROMPTS[:1]), ((32, 32), ()), ((32, 32), PROMPTS[1:])]
]


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    savers = {"smolvlm": save_tiny_chat, "qwen": save_tiny_qwen}
    return {name: save(tmp_path_factory.mktemp(name)) for name, save in savers.items()}


def load_model(directory, precision="float32", **settings):
    return build(
        Chat(model=str(directory), **{"max_new_tokens": 6, **settings}), {"model": directory}, "cpu", precision
    )


def build_reference_inputs(processor, conversation, prompt, frames_as, reply):
    if frames_as == "video":
        media = [{"type": "video", "video": conversation.frames}]
        metadata = VideoMetadata(80, fps=10, duration=8, frames_indices=[10, 30, 50, 70])
        options = {"do_sample_frames": False, "video_metadata": [metadata]}
    else:
        media, options = [{"type": "image", "image": frame} for frame in conversation.frames], {}
    texts = {"system": prompt.system, "user": prompt.text, "assistant": reply}
    turns = [
        {"role": role, "content": [*(media if role == "user" else []), {"type": "text", "text": text}]}
        for role, text in texts.items()
        if text
    ]
    return processor.apply_chat_template(
        turns,
        add_generation_prompt=not reply,
        continue_final_message=bool(reply),
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=options,
    )


@pytest.mark.parametrize("frames_as", ["video", "images"])
@pytest.mark.parametrize("name", ["smolvlm", "qwen"])
@torch.inference_mode()
def test_batches_equal_the_unbatched_reference(directories, name, frames_as):
    chat = load_model(directories[name], frames_as=frames_as, batch_size=4)
    model = hf.AutoModelForImageTextToText.from_pretrained(directories[name])
    processor = hf.AutoProcessor.from_pretrained(directories[name])
    replies, likelihoods = list(chat.generate(CONVERSATIONS)), list(chat.likelihoods(CONVERSATIONS))

    assert len({reply for group in replies for reply in group}) > 3
    for conversation, prompt_replies, prompt_scores in zip(CONVERSATIONS, replies, likelihoods, strict=True):
        for prompt, reply, scores in zip(conversation.prompts, prompt_replies, prompt_scores, strict=True):
            inputs = build_reference_inputs(processor, conversation, prompt, frames_as, prompt.reply_start)
            start = inputs.input_ids.shape[1]
            output = model.generate(**inputs, do_sample=False, max_new_tokens=6)
            assert reply == processor.decode(output[0, start:], skip_special_tokens=True)
            for continuation, score in zip(prompt.continuations, scores, strict=True):
                inputs = build_reference_inputs(
                    processor, conversation, prompt, frames_as, prompt.reply_start + continuation
                )
                loss = torch.nn.functional.cross_entropy(
                    model(**inputs).logits[0, start - 1 : -1], inputs.input_ids[0, start:]
                )
                assert score == pytest.approx(-loss.item(), abs=1e-4)


def test_a_clip_is_prepared_and_encoded_once_and_letters_take_one_pass(directories, monkeypatch):
    chat, calls = load_model(directories["smolvlm"]), []
    prepare = hf.SmolVLMVideoProcessor.preprocess
    monkeypatch.setattr(
        hf.SmolVLMVideoProcessor,
        "preprocess",
        lambda *args, **kwargs: calls.append("pixels") or prepare(*args, **kwargs),
    )
    chat.model.model.vision_model.register_forward_hook(lambda *_: calls.append("tower"))
    chat.model.lm_head.register_forward_hook(lambda _, __, logits: calls.append(logits.shape[:2]))
    list(chat.likelihoods([Conversation(clip.frames, clip.times, PROMPTS[:1] * 3) for clip in CONVERSATIONS[:2]]))
    assert calls == ["pixels", "tower", "pixels", "tower", (6, 1)]


@pytest.mark.parametrize("name", ["smolvlm", "qwen"])
def test_per_head_attention_equals_the_fused_kernel(directories, name):
    chat = load_model(directories[name])
    fused = [score for clip in chat.likelihoods(CONVERSATIONS) for scores in clip for score in scores]
    enable_per_head_attention(chat.model)
    per_head = [score for clip in chat.likelihoods(CONVERSATIONS) for scores in clip for score in scores]
    assert per_head != fused
    assert per_head == pytest.approx(fused, abs=1e-4)


def test_bfloat16_does_not_make_letters_tie(directories):
    prompt = Prompt("Which?", reply_start="(", continuations=tuple(map(chr, range(48, 123))))
    clip = CONVERSATIONS[0]
    [[scores]] = load_model(directories["smolvlm"], "bfloat16").likelihoods(
        [Conversation(clip.frames, clip.times, (prompt,))]
    )
    assert len(set(scores)) == len(scores)


def test_a_checkpoints_sampling_settings_are_ignored(directories, tmp_path):
    directory = shutil.copytree(directories["smolvlm"], tmp_path / "model")
    (directory / "generation_config.json").write_text(json.dumps({"do_sample": True, "repetition_penalty": 9.0}))
    assert list(load_model(directory).generate(CONVERSATIONS)) == list(
        load_model(directories["smolvlm"]).generate(CONVERSATIONS)
    )


@pytest.mark.parametrize("token", ["<video>", "<end_of_utterance>"])
def test_control_tokens_in_a_question_are_rejected(directories, token):
    clip = CONVERSATIONS[0]
    with pytest.raises(TvaError, match=f"{token}.*control token"):
        list(
            load_model(directories["smolvlm"]).generate(
                [Conversation(clip.frames, clip.times, (Prompt(f"{token} Who?"),))]
            )
        )


def test_a_misspelt_preprocessing_key_is_rejected(directories):
    with pytest.raises(TvaError, match="did you mean 'do_image_splitting'"):
        load_model(directories["smolvlm"], frames_as="images", preprocessing={"do_image_spliting": False})


def test_loading_is_strict_and_rejects_pickle_files(directories, tmp_path):
    directory = shutil.copytree(directories["smolvlm"], tmp_path / "model")
    file = directory / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file({**weights, "extra": torch.ones(1)}, file)
    with pytest.raises(TvaError, match="1 unexpected_keys"):
        load_model(directory)
    save_file({name: tensor for name, tensor in weights.items() if "connector" not in name}, file)
    with pytest.raises(TvaError, match="1 missing_keys"):
        load_model(directory)
    file.unlink()
    torch.save(weights, directory / "pytorch_model.bin")
    with pytest.raises(TvaError, match="safetensors"):
        load_model(directory)


@pytest.mark.pretrained
def test_smolvlm2_names_colours():
    from huggingface_hub import snapshot_download

    settings = Chat(model="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", max_new_tokens=4)
    directory = snapshot_download(settings.model.model, allow_patterns=list(settings.model.files))
    chat = build(settings, {"model": directory}, "cpu", "auto")
    question = Question(id="q", task="t", text="What colour is it?", options=("red", "green", "blue"), answer=0)
    clips = [(np.full((1, 64, 64, 3), colour, np.uint8), np.zeros(1), [question]) for colour in np.eye(3)[::2] * 255]
    for protocol in ("generation", "letter-likelihood"):
        assert [answer["choice"] for [answer] in ask_questions(chat, clips, "plain", protocol)] == [0, 2]
