"""Reasoning is dropped before a reply is parsed."""

import numpy as np
import pytest
import torch
import transformers as hf
from tiny_chat import build_text_config, build_tiny_tokenizer

import tva
from tva.victims.language.base import Conversation, Prompt
from tva.victims.language.decoder import Decoder

OPTIONS = ["walking", "running", "swimming"]
REASONING = "At first glance the answer is A. The stride is too long for that, though."
HARMONY = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
DELIMITERS = [
    ("◁think▷", "◁/think▷"),
    ("[THINK]", "[/THINK]"),
    ("<thinking>", "</thinking>"),
    ("<Thought>", "</Thought>"),
    ('<reasoning effort="low">', "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n\n<|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("Here is my thought process:", "Here is my response:"),
    ("analysis", "assistantfinal"),
    HARMONY,
]


@pytest.mark.parametrize(("opening", "closing"), DELIMITERS)
def test_closed_prefilled_and_unclosed_reasoning_is_dropped(opening, closing):
    assert tva.parse_answer(f"{opening}{REASONING}{closing}B", OPTIONS) == 1
    assert tva.parse_answer(f"{REASONING}{closing}B", OPTIONS) == 1
    assert tva.parse_answer(f"{opening}{REASONING}", OPTIONS) is None


@pytest.mark.parametrize(
    "reply",
    [
        f"B\n<reasoning>{REASONING}</reasoning>",
        f"<thinking><reflection>No.</reflection>{REASONING}</thinking>B",
        f"<think>{REASONING}</think><think>Or (C)?</think><answer>B</answer>",
        "<|channel|>final<|message|>B<|return|>",
        "<|begin_of_box|>B<|end_of_box|>",
        "[Analysis] The stride is long. The answer is B.",
        "Analysis: the stride is long, so B.",
        "B<|end|>",
    ],
)
def test_text_outside_reasoning_is_parsed(reply):
    assert tva.parse_answer(reply, OPTIONS) == 1


class PrefixDecoder(Decoder):
    assistant_prefix = ""

    def encode(self, frames, times):
        return torch.zeros(1, self.model.config.hidden_size)

    def template(self, prompt, times):
        return "User:", f"{prompt.text} Assistant:{self.assistant_prefix}{prompt.reply_start}"


@pytest.mark.parametrize(
    ("assistant_prefix", "generated", "expected"),
    [
        ("", f"[THINK]{REASONING}[/THINK]<unused>B<end_of_utterance>", 1),
        ("", f"{HARMONY[0]}{REASONING}{HARMONY[1]}B<end_of_utterance>", 1),
        ("[THINK]\n", f"{REASONING}[/THINK]B", 1),
        ("[THINK]\n", REASONING, None),
        ("[THINK]\n", "B<end_of_utterance>", 1),
        ("[THINK][/THINK]", "B", 1),
    ],
)
def test_delimiters_that_are_special_tokens_survive_decoding(monkeypatch, assistant_prefix, generated, expected):
    tokenizer = build_tiny_tokenizer(
        "[THINK]", "[/THINK]", "<unused>", "<|channel|>", "<|message|>", "<|end|>", "<|start|>"
    )
    decoder = PrefixDecoder(hf.LlamaForCausalLM(hf.LlamaConfig(**build_text_config(tokenizer))), tokenizer, 100)
    decoder.assistant_prefix = assistant_prefix
    monkeypatch.setattr(decoder.model, "generate", lambda **_: torch.tensor([tokenizer(generated).input_ids]))
    [[reply]] = decoder.generate([Conversation(np.zeros((1, 2, 2, 3)), np.zeros(1), (Prompt("?", "", "Answer:"),))])
    assert tva.parse_answer(reply, OPTIONS) == expected
    assert "<unused>" not in reply
