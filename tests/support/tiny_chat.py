"""Tiny chat models with seeded weights and a tokenizer built in memory, saved in the hub's layout."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
SMOL_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}: "
    "{% if turn.content is string %}{{ turn.content }}{% else %}"
    "{% for part in turn.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endif %}"
    "{{ '<end_of_utterance>\\n' }}{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
QWEN_TEMPLATE = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' }}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}{% endfor %}"
    "{{ '<end_of_utterance>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def build_tiny_tokenizer(*special_tokens):
    """One token per byte, except that a space merges with a letter from A to E, as in real vocabularies."""
    merges = [("Ġ", letter) for letter in "ABCDE"]
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|im_start|>",
        eos_token="<end_of_utterance>",
        pad_token="<|im_end|>",
        extra_special_tokens=list(special_tokens),
    )


def build_text_config(tokenizer):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return {**TEXT, **ids, "vocab_size": len(tokenizer)}


def save_model(directory, config, processor):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hf.AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def save_tiny_chat(directory):
    """A SmolVLM whose tower takes 32 px, and yields 4 tokens per frame."""
    tokenizer = build_tiny_tokenizer("<image>", "<fake_token_around_image>", "<global-img>")
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**sizes, do_image_splitting=False),
        tokenizer,
        hf.SmolVLMVideoProcessor(**sizes),
        image_seq_len=4,
        chat_template=SMOL_TEMPLATE,
    )
    config = hf.SmolVLMConfig(
        vision_config=TOWER,
        text_config={**build_text_config(tokenizer), "model_type": "llama"},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return save_model(directory, config, processor)


def save_tiny_qwen(directory):
    """A Qwen3-VL: positions have three axes, the tower feeds several layers, and a clip's size sets its length."""
    names = {
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
    }
    tokenizer = build_tiny_tokenizer(*names.values())
    sizes = {"patch_size": 8, "size": {"shortest_edge": 256, "longest_edge": 65536}}
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(**sizes), tokenizer, hf.Qwen3VLVideoProcessor(**sizes), chat_template=QWEN_TEMPLATE
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "patch_size": 8}
    config = hf.Qwen3VLConfig(
        vision_config={**tower, "out_hidden_size": 32, "deepstack_visual_indexes": [0], "initializer_range": 0.2},
        text_config={**build_text_config(tokenizer), "head_dim": 16, "rope_parameters": rope},
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )
    return save_model(directory, config, processor)
