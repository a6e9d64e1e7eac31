"""The paper's three language models at a tiny size, with seeded weights, in their authors' layouts."""

import json
import string
from pathlib import Path

import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from tiny_models import (
    SMALL,
    get_layer_shapes,
    get_llava_tower_shapes,
    get_state_shapes,
    get_umt_shapes,
    make_seeded_state,
    prefix_keys,
    save_tiny_model,
    write_config,
)
from tokenizers.pre_tokenizers import ByteLevel

from tva import plugins
from tva.encoders.hub import fetch_weights
from tva.study.video_llms import LlavaVideo, VideoChat2, VideoLlava

PORTS = {"llava-video": LlavaVideo, "video-llava": VideoLlava, "videochat2": VideoChat2}
LLAMA = SMALL | {"vocab_size": 330, "rms_norm_eps": 1e-5}
QWEN = SMALL | {"vocab_size": 270, "num_key_value_heads": 1, "rope_theta": 1e6}
CORPUS = "###Human: watch the video ###Assistant: Best option:( USER: Question: what moves? ASSISTANT: the cat ###"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "watch", "the", "video", ".", *string.ascii_lowercase]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]
PROJECTOR = prefix_keys("model.mm_projector.", get_layer_shapes("0", 32, 32) | get_layer_shapes("2", 32, 32))
LORA_RANK = 16


def save_tiny_port(kind, directory):
    """The victim's settings, as a config holds them."""
    save = {"llava-video": save_llava_video, "video-llava": save_video_llava, "videochat2": save_videochat2}[kind]
    Path(directory, "model").mkdir(parents=True, exist_ok=True)
    return {"kind": kind, "max_new_tokens": 4} | save(Path(directory, "model"))


def load_port(settings, precision="float32", device="cpu"):
    victim = PORTS[settings["kind"]](**settings)
    paths = {name: fetch_weights(weights)[0] for name, weights in victim.get_weights().items()}
    return plugins.load_plugin("tva.victims.language.kinds", victim.kind)(victim, paths, device, precision)


def save_llava_video(directory):
    write_config(directory, model_type="llava", architectures=["LlavaQwenForCausalLM"], **QWEN)
    shapes = get_state_shapes(transformers.Qwen2ForCausalLM, transformers.Qwen2Config(**QWEN))
    save_shards(
        make_seeded_state(shapes | get_llava_tower_shapes() | PROJECTOR | {"model.image_newline": (32,)}), directory
    )
    vocabulary = {symbol: index for index, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.save_pretrained(directory)
    return {"model": str(directory)}


def save_video_llava(directory):
    write_config(directory, model_type="llava", architectures=["LlavaLlamaForCausalLM"], **LLAMA)
    towers = {f"model.{name}.{name}.embeddings.class_embedding": (32,) for name in ("image_tower", "video_tower")}
    save_shards(make_seeded_state(get_llama_shapes() | PROJECTOR | towers), directory)
    save_sentencepiece(directory)
    return {"model": str(directory), "tower": str(save_tiny_model("languagebind", directory.with_name("tower")))}


def save_videochat2(directory):
    shapes = (
        get_umt_shapes() | prefix_keys("qformer.bert.", get_qformer_shapes()) | get_layer_shapes("llama_proj", 32, 24)
    )
    shapes |= {"query_tokens": (1, 32, 24), "extra_query_tokens": (1, 64, 24)}
    for index in range(LLAMA["num_hidden_layers"]):
        for name in ("q_proj", "v_proj"):
            lora = {"lora_A.default.weight": (LORA_RANK, 32), "lora_B.default.weight": (32, LORA_RANK)}
            shapes |= prefix_keys(f"llama_model.base_model.model.model.layers.{index}.self_attn.{name}.", lora)
    torch.save(make_seeded_state(shapes), directory / "videochat2_7b_stage3.pth")
    (directory / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")

    vicuna = directory.with_name("vicuna")
    vicuna.mkdir(exist_ok=True)
    write_config(vicuna, model_type="llama", architectures=["LlamaForCausalLM"], **LLAMA)
    state = make_seeded_state(get_llama_shapes() | {"model.layers.0.self_attn.rotary_emb.inv_freq": (8,)})
    torch.save({key: tensor.half() for key, tensor in state.items()}, vicuna / "pytorch_model.bin")
    save_sentencepiece(vicuna)
    return {"model": str(directory), "vicuna": str(vicuna), "vocabulary": str(directory), "size": 32}


def get_llama_shapes():
    return get_state_shapes(transformers.LlamaForCausalLM, transformers.LlamaConfig(**LLAMA))


def get_qformer_shapes():
    def get_attention_shapes(inputs):
        sources = (
            get_layer_shapes("self.query", 24, 24)
            | get_layer_shapes("self.key", 24, inputs)
            | get_layer_shapes("self.value", 24, inputs)
        )
        return sources | get_layer_shapes("output.dense", 24, 24) | get_layer_shapes("output.LayerNorm", 24)

    block = prefix_keys("attention.", get_attention_shapes(24))
    for suffix in ("", "_query"):
        block |= get_layer_shapes(f"intermediate{suffix}.dense", 48, 24) | get_layer_shapes(
            f"output{suffix}.dense", 24, 48
        )
        block |= get_layer_shapes(f"output{suffix}.LayerNorm", 24)
    tables = {"word_embeddings.weight": (len(VOCABULARY) + 1, 24), "position_embeddings.weight": (512, 24)}
    shapes = prefix_keys("embeddings.", tables | get_layer_shapes("LayerNorm", 24))
    for index in range(12):
        cross = {} if index % 2 else prefix_keys("crossattention.", get_attention_shapes(32))
        shapes |= prefix_keys(f"encoder.layer.{index}.", block | cross)
    return shapes


def save_shards(state, directory):
    weight_map = {key: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, key in enumerate(state)}
    for name in set(weight_map.values()):
        save_file({key: state[key] for key in state if weight_map[key] == name}, directory / name, {"format": "pt"})
    (directory / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def save_sentencepiece(directory):
    """Trained with LLaMA's options, and saved as Vicuna's is: with no `tokenizer.json`."""
    with (directory / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([CORPUS]),
            model_writer=file,
            model_type="bpe",
            vocab_size=LLAMA["vocab_size"],
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    (directory / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", "legacy": False}))
