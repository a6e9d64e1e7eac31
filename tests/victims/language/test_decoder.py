"""`Decoder` against unpadded passes of the whole sequence, with rotary and with learned positions."""

from itertools import repeat

import numpy as np
import pytest
import torch
import transformers as hf
from tiny_chat import build_text_config, build_tiny_tokenizer

from tva.victims.language.base import Conversation, Prompt
from tva.victims.language.decoder import Decoder

PROMPTS = (
    Prompt("Which one, of all these?", reply_start="It is", continuations=(" A", " a dog", " Bob")),
    Prompt("Who?", continuations=("B", "C")),
)
CONVERSATIONS = [
    Conversation(np.random.default_rng(n).integers(0, 256, (n, 4, 8, 3), dtype=np.uint8), np.arange(n), PROMPTS)
    for n in (1, 5, 3)
]


class PixelDecoder(Decoder):
    def encode(self, frames, times):
        return torch.tensor(frames[..., 0] / 255 - 0.5, dtype=torch.float32).flatten(1)

    def template(self, prompt, times):
        return "User: ", f"{prompt.text}\n{prompt.reply_start}"


@pytest.fixture(params=["llama", "gpt2"])
def decoder(request):
    torch.manual_seed(0)
    tokenizer = build_tiny_tokenizer()
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(request.param, **build_text_config(tokenizer)))
    return PixelDecoder(model, tokenizer, max_new_tokens=5, batch_size=3)


@torch.inference_mode()
def compute_next_token_scores(decoder, conversation, prompt, reply_ids):
    before, after = (decoder.tokenizer.encode(text) for text in decoder.template(prompt, None))
    embed = decoder.model.get_input_embeddings()
    clip = decoder.encode(conversation.frames, None)
    sequence = torch.cat([embed(torch.tensor(before)), clip, embed(torch.tensor(after + reply_ids))])
    return decoder.model(inputs_embeds=sequence[None]).logits[0, -1].log_softmax(-1)


def decode_greedily(decoder, conversation, prompt):
    ids = []
    for _ in range(5):
        ids.append(compute_next_token_scores(decoder, conversation, prompt, ids).argmax().item())
    return ids


def test_replies_are_greedy(decoder):
    expected = [
        [
            decoder.tokenizer.decode(decode_greedily(decoder, conversation, prompt), skip_special_tokens=True)
            for prompt in PROMPTS
        ]
        for conversation in CONVERSATIONS
    ]
    assert list(decoder.generate(CONVERSATIONS)) == expected


def test_a_reply_ends_before_a_stop_token(decoder):
    ids = decode_greedily(decoder, CONVERSATIONS[0], PROMPTS[0])
    stopping = PixelDecoder(decoder.model, decoder.tokenizer, 5, stop_tokens=[ids[2]])
    assert next(stopping.generate(CONVERSATIONS))[0] == decoder.tokenizer.decode(ids[: ids.index(ids[2])])


def test_likelihoods_are_mean_log_probabilities(decoder):
    for conversation, prompt_scores in zip(CONVERSATIONS, decoder.likelihoods(CONVERSATIONS), strict=True):
        for prompt, scores in zip(PROMPTS, prompt_scores, strict=True):
            for ids, score in zip(map(decoder.tokenizer.encode, prompt.continuations), scores, strict=True):
                steps = [
                    compute_next_token_scores(decoder, conversation, prompt, ids[:n])[token]
                    for n, token in enumerate(ids)
                ]
                assert score == pytest.approx(np.mean(steps), abs=1e-4)


def test_a_continuation_merges_with_the_end_of_the_prompt(decoder):
    clip = CONVERSATIONS[0]
    prompts = (
        Prompt("Who?", reply_start="It is ", continuations=("A", "B")),
        Prompt("Who?", reply_start="It is", continuations=(" A", " B")),
    )
    [[split, joined]] = decoder.likelihoods([Conversation(clip.frames, clip.times, prompts)])
    assert split == pytest.approx(joined)


def test_clips_are_read_lazily_and_leave_gradients_on(decoder):
    replies = decoder.generate(repeat(CONVERSATIONS[0]))
    assert len(next(replies)) == 2
    assert torch.is_grad_enabled()
