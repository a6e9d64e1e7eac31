"""Batched greedy replies and continuation scores, for any transformers model that takes a clip as input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched, chain, islice, takewhile, tee
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from tva.errors import TvaError
from tva.victims.language.base import Conversation, LanguageModel, Prompt
from tva.victims.language.reasoning import find_trailing_delimiter, is_reasoning_delimiter


class BatchedModel[Clip](LanguageModel):
    """Runs `batch_size` prompts at a time, across clips. A subclass defines how a clip is encoded."""

    def __init__(
        self, model: Any, tokenizer: Any, max_new_tokens: int, batch_size: int = 8, stop_tokens: Sequence[int] = ()
    ) -> None:
        """A reply ends at the tokenizer's end-of-text token, or at any of `stop_tokens`."""
        self.model, self.tokenizer, self.batch_size = model.eval(), tokenizer, batch_size
        self.stop_tokens = [tokenizer.eos_token_id, *stop_tokens]
        self.control_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        special_tokens = {*self.control_tokens, *tokenizer.all_special_tokens}
        skipped_tokens = [token for token in special_tokens if not is_reasoning_delimiter(token)]
        self.skipped_ids = set(tokenizer.convert_tokens_to_ids(skipped_tokens))
        # Checkpoints ship with sampling and repetition penalties, which would make a reply depend on its batch.
        self.model.generation_config = GenerationConfig(
            do_sample=False,
            max_new_tokens=max_new_tokens,
            eos_token_id=self.stop_tokens,
            pad_token_id=tokenizer.eos_token_id,
        )

    def prepare_clip(self, frames: np.ndarray, times: np.ndarray) -> Clip:
        """Run the preprocessing and encoding that all prompts about a clip share."""
        raise NotImplementedError

    def build_token_ids(self, clip: Clip, prompt: Prompt) -> list[int]:
        """The whole input up to the end of `prompt.reply_start`, with a placeholder for each token of the clip."""
        raise NotImplementedError

    def build_inputs(self, clips: Sequence[Clip], ids: Tensor) -> dict[str, Any]:
        """The model's arguments for a left-padded batch of ids, except the attention mask."""
        raise NotImplementedError

    def generate(self, conversations: Iterable[Conversation]) -> Iterator[list[str]]:
        return self._run_in_batches(self._generate_batch, conversations)

    def likelihoods(self, conversations: Iterable[Conversation]) -> Iterator[list[list[float]]]:
        return self._run_in_batches(self._score_batch, conversations)

    @torch.inference_mode()
    def _run_in_batches[Result](
        self, run: Callable[[Sequence[Clip], Sequence[Prompt]], list[Result]], conversations: Iterable[Conversation]
    ) -> Iterator[list[Result]]:
        to_encode, to_yield = tee(conversations)
        prepared = ((self.prepare_clip(item.frames, item.times), item.prompts) for item in to_encode)
        rows = ((clip, self._check_prompt(prompt)) for clip, prompts in prepared for prompt in prompts)
        batches = batched(rows, self.batch_size, strict=False)
        results = chain.from_iterable(run(*zip(*batch, strict=True)) for batch in batches)
        for conversation in to_yield:
            yield list(islice(results, len(conversation.prompts)))

    def _check_prompt(self, prompt: Prompt) -> Prompt:
        text = "\n".join([prompt.text, *prompt.continuations])
        if token := next((token for token in self.control_tokens if token in text), None):
            raise TvaError(f"the model would read {token!r} as a control token: remove it from {text!r}")
        return prompt

    def _generate_batch(self, clips: Sequence[Clip], prompts: Sequence[Prompt]) -> list[str]:
        ids, mask = self._pad_ids(list(map(self.build_token_ids, clips, prompts, strict=True)), "left")
        inputs = self.build_inputs(clips, ids)
        output = self.model.generate(**inputs, attention_mask=mask)
        replies = output[:, ids.shape[1] :] if "input_ids" in inputs else output
        return list(map(self._decode_reply, replies.tolist(), ids.tolist(), prompts, strict=True))

    def _decode_reply(self, reply_ids: list[int], prompt_ids: list[int], prompt: Prompt) -> str:
        """Skip special tokens, except the delimiters of reasoning."""
        ids = list(takewhile(lambda token: token not in self.stop_tokens, reply_ids))
        reply = self.tokenizer.decode([token for token in ids if token not in self.skipped_ids])
        if len(ids) < len(reply_ids):
            return reply
        # If the chat template opened the reasoning and `max_new_tokens` truncated it, the reply has no delimiter.
        prompt_text = self.tokenizer.decode([token for token in prompt_ids if token >= 0])
        return find_trailing_delimiter(prompt_text.removesuffix(prompt.reply_start)) + reply

    def _score_batch(self, clips: Sequence[Clip], prompts: Sequence[Prompt]) -> list[list[float]]:
        """Each prompt runs once. Only continuations of several tokens need a second pass, over the cached prompt."""
        prefixes, suffixes = zip(*map(self._split_common_prefix, clips, prompts, strict=True), strict=True)
        ids, mask = self._pad_ids(prefixes, "left")
        suffix_ids, suffix_mask = self._pad_ids(list(chain.from_iterable(suffixes)), "right")
        rows = torch.tensor([row for row, group in enumerate(suffixes) for _ in group], device=ids.device)
        is_multi_token = suffix_ids.shape[1] > 1

        inputs = {**self.build_inputs(clips, ids), "attention_mask": mask}
        # `generate` calls this too: it skips padding, and supports models with multi-axis position ids.
        positions = self.model._prepare_position_ids_for_generation(ids, inputs)
        with self._use_float32_logits(suffix_ids[:, 0].unique()):
            output = self.model(**inputs, position_ids=positions, use_cache=is_multi_token, logits_to_keep=1)
        logits = output.logits[rows, -1:]
        if is_multi_token:
            output.cache.reorder_cache(rows)
            suffix_output = self.model(
                input_ids=suffix_ids[:, :-1],
                attention_mask=torch.cat([mask[rows], suffix_mask[:, :-1]], dim=1),
                position_ids=positions[..., rows, -1:] + torch.arange(1, suffix_ids.shape[1], device=ids.device),
                cache=output.cache,
            )
            logits = torch.cat([logits, suffix_output.logits], dim=1)
        log_probabilities = logits.float().log_softmax(-1).gather(-1, suffix_ids[..., None])[..., 0]
        means = log_probabilities.where(suffix_mask.bool(), 0).sum(1) / suffix_mask.sum(1)
        return [scores.tolist() for scores in means.split([len(group) for group in suffixes])]

    @contextmanager
    def _use_float32_logits(self, tokens: Tensor) -> Iterator[None]:
        """Compute these tokens' logits in float32. In bfloat16 they lie up to 1/8 apart, and letters would tie."""

        def recompute_logits(head: Any, arguments: tuple[Tensor], logits: Tensor) -> Tensor:
            bias = None if head.bias is None else head.bias[tokens].float()
            float32_logits = torch.nn.functional.linear(arguments[0].float(), head.weight[tokens].float(), bias)
            return logits.float().index_copy(-1, tokens, float32_logits)

        with self.model.get_output_embeddings().register_forward_hook(recompute_logits):
            yield

    def _split_common_prefix(self, clip: Clip, prompt: Prompt) -> tuple[list[int], list[list[int]]]:
        """The ids that the prompt and its continuations share, and the remaining ids of each continuation.

        A continuation is tokenised together with the prompt, as its first characters may merge with the prompt's last.
        """
        prompt_ids, *continued = (
            self.build_token_ids(clip, replace(prompt, reply_start=prompt.reply_start + continuation))
            for continuation in ("", *prompt.continuations)
        )
        columns = zip(prompt_ids, *(ids[:-1] for ids in continued), strict=False)
        prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        return prefix, [ids[len(prefix) :] for ids in continued]

    def _pad_ids(self, rows: Sequence[list[int]], side: str) -> tuple[Tensor, Tensor]:
        """Padded ids, and the mask of the valid ones."""
        tensors = [torch.tensor(row) for row in rows]
        ids = pad_sequence(tensors, True, self.tokenizer.eos_token_id, side)
        mask = pad_sequence([torch.ones_like(row) for row in tensors], True, 0, side)
        return ids.to(self.model.device), mask.to(self.model.device)
