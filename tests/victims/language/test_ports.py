"""The three ports, against transformers' own classes where they coincide, and formulas where they do not."""

from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import LLAVA_TOWER, LLAVA_TOWER_PREFIX
from tiny_ports import LLAMA, LORA_RANK, PORTS, QWEN, VOCABULARY, load_port, save_tiny_port
from torch.nn import functional

import tva
from tva.errors import TvaError
from tva.victims.language.base import Conversation, Prompt
from tva.victims.language.prompts import MVBENCH_INSTRUCTION

PROMPT = Prompt("what moves?", "watch\n", "Best option:(", ("A", "the cat"))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return {kind: save_tiny_port(kind, tmp_path_factory.mktemp(kind)) for kind in PORTS}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def make_frames(count, height=40, width=57, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, height, width, 3), dtype=np.uint8)


def encode_frames(model, frames):
    return model.encode(frames, np.arange(len(frames)))


def load_shards(directory):
    return {key: tensor for file in Path(directory).glob("*.safetensors") for key, tensor in load_file(file).items()}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def build_onevision(directory):
    """The same weights in transformers' class, which differs only in where it puts newlines."""
    config = transformers.LlavaOnevisionConfig(
        vision_config=LLAVA_TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=QWEN | {"model_type": "qwen2"},
    )
    reference, state = transformers.LlavaOnevisionForConditionalGeneration(config).eval(), {}
    names = {
        LLAVA_TOWER_PREFIX: "model.vision_tower.",
        "model.mm_projector.0": "model.multi_modal_projector.linear_1",
        "model.mm_projector.2": "model.multi_modal_projector.linear_2",
        "model.image_newline": "model.image_newline",
        "model.": "model.language_model.",
        "lm_head.": "lm_head.",
    }
    for key, tensor in load_shards(directory).items():
        state[next(key.replace(old, new, 1) for old, new in names.items() if key.startswith(old))] = tensor
    reference.load_state_dict(state)
    return reference


@pytest.mark.parametrize(("pooling", "side"), [("bilinear", 3), ("average", 2)])
def test_llava_video_ends_every_row_with_a_newline(settings, pooling, side):
    model, frames = load_port(settings["llava-video"] | {"pooling": pooling}), make_frames(3)
    reference = build_onevision(settings["llava-video"]["model"])
    squashed = np.stack([Image.fromarray(frame).resize((76, 76), Image.BICUBIC) for frame in frames])
    pixels = torch.from_numpy(squashed).permute(0, 3, 1, 2) / 127.5 - 1
    features = reference.model.vision_tower(pixels, output_hidden_states=True).hidden_states[-1]
    tokens = reference.model.multi_modal_projector(features)
    if pooling == "bilinear":
        expected = reference.model.apply_pooling(tokens)
    else:
        expected = tokens.view(3, 5, 5, 32)[:, :4, :4].reshape(3, 2, 2, 2, 2, 32).mean((2, 4))

    rows = encode_frames(model, frames).view(3, side, side + 1, 32)
    assert_close(rows[:, :, :-1], expected.view(3, side, side, 32))
    assert (rows[:, :, -1] == reference.model.image_newline).all()
    inputs = rows.view(1, -1, 32)
    assert_close(model.model(inputs_embeds=inputs).logits, reference(inputs_embeds=inputs).logits)


def test_video_llava_projects_every_token_of_eight_evenly_spaced_frames(settings):
    port, frames = settings["video-llava"], make_frames(15, 64, 96)
    # Halving without antialiasing takes the mean of each 2 x 2 block.
    halved = frames[::2].reshape(8, 32, 2, 48, 2, 3).mean((2, 4))[:, :, 8:40]
    features = tva.load_encoder(port["tower"], device="cpu", precision="float32")(torch.from_numpy(halved)[None])
    state = load_shards(port["model"])
    first, second = ([state[f"model.mm_projector.{index}.{part}"] for part in ("weight", "bias")] for index in (0, 2))
    expected = functional.linear(functional.gelu(functional.linear(features, *first)), *second)
    assert_close(encode_frames(load_port(port), frames), expected.view(8 * 17, 32))


def run_qformer(state, token_ids, features):
    """BERT over queries and text; the queries also attend to the video, and have a separate feed-forward layer."""

    def apply_layer(function, name, x):
        return function(x, state[f"qformer.bert.{name}.weight"], state[f"qformer.bert.{name}.bias"])

    def apply_norm(x, weight, bias):
        return functional.layer_norm(x, (24,), weight, bias, 1e-12)

    def add_and_norm(name, update, x):
        return apply_layer(apply_norm, f"{name}.LayerNorm", x + apply_layer(functional.linear, f"{name}.dense", update))

    def apply_attention(name, x, source):
        inputs = {"query": x, "key": source, "value": source}
        heads = [apply_layer(functional.linear, f"{name}.self.{part}", y).view(-1, 12, 2) for part, y in inputs.items()]
        mixed = functional.scaled_dot_product_attention(*(y.transpose(0, 1) for y in heads))
        return add_and_norm(f"{name}.output", mixed.transpose(0, 1).flatten(1), x)

    def apply_feed_forward(name, suffix, x):
        wide = functional.gelu(apply_layer(functional.linear, f"{name}.intermediate{suffix}.dense", x))
        return add_and_norm(f"{name}.output{suffix}", wide, x)

    table, positions = (state[f"qformer.bert.embeddings.{name}_embeddings.weight"] for name in ("word", "position"))
    hidden = torch.cat(
        [state["query_tokens"][0], state["extra_query_tokens"][0], table[token_ids] + positions[: len(token_ids)]]
    )
    hidden = apply_layer(apply_norm, "embeddings.LayerNorm", hidden)
    for index in range(12):
        name = f"encoder.layer.{index}"
        queries, text = apply_attention(f"{name}.attention", hidden, hidden).split([96, len(token_ids)])
        if index % 2 == 0:
            queries = apply_attention(f"{name}.crossattention", queries, features)
        hidden = torch.cat([apply_feed_forward(name, "_query", queries), apply_feed_forward(name, "", text)])
    return hidden[:96]


def test_videochat2_pools_the_centre_of_a_clip_in_96_queries(settings):
    path, frames = Path(settings["videochat2"]["model"], "videochat2_7b_stage3.pth"), make_frames(16, 32, 48)
    features = tva.load_encoder(path, size=32, device="cpu", precision="float32")(
        torch.tensor(frames[None, :, :, 8:40])
    )
    token_ids = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(VOCABULARY)}).encode(
        MVBENCH_INSTRUCTION
    )
    state = torch.load(path)
    queries = run_qformer(state, token_ids, features.view(-1, 32))
    expected = queries @ state["llama_proj.weight"].T + state["llama_proj.bias"]
    assert_close(encode_frames(load_port(settings["videochat2"]), frames), expected)


def test_merged_lora_equals_adapters_beside_the_projections(settings):
    port = settings["videochat2"]
    state = torch.load(Path(port["model"], "videochat2_7b_stage3.pth"))
    reference = transformers.LlamaForCausalLM.from_pretrained(port["vicuna"], dtype=torch.float32)
    for name, module in reference.named_modules():
        if name.endswith(("q_proj", "v_proj")):
            down, up = (state[f"llama_model.base_model.model.{name}.lora_{half}.default.weight"] for half in "AB")
            module.register_forward_hook(lambda _, x, y, down=down, up=up: y + 32 / LORA_RANK * x[0] @ down.T @ up.T)
    ids = torch.arange(LLAMA["vocab_size"])[None, ::9]
    assert_close(load_port(port).model(ids).logits, reference(ids).logits)


@pytest.mark.parametrize(
    ("kind", "directory", "before", "after"),
    [
        (
            "video-llava",
            "model",
            "A chat between a curious human and an artificial intelligence assistant. The assistant gives helpful, "
            "detailed, and polite answers to the human's questions. USER: ",
            "\nwhat moves? ASSISTANT: Best option:(",
        ),
        (
            "videochat2",
            "vicuna",
            "watch\n###Human: <Video>",
            "</Video>\n###Human: what moves?\n###Assistant: Best option:(",
        ),
    ],
    ids=["video-llava", "videochat2"],
)
def test_vicuna_prompts_have_the_ids_of_sentencepiece(settings, kind, directory, before, after):
    tokenizer = sentencepiece.SentencePieceProcessor(str(Path(settings[kind][directory], "tokenizer.model")))
    ids = load_port(settings[kind]).build_token_ids((torch.zeros(2, 32), np.arange(2)), PROMPT)
    assert ids == [tokenizer.bos_id(), *tokenizer.encode(before), -1, -1, *tokenizer.encode(after)]


def test_llava_video_prompt_is_chatml(settings):
    model = load_port(settings["llava-video"])
    ids = model.build_token_ids((torch.zeros(1, 32), np.arange(1)), PROMPT)
    assert [model.tokenizer.decode(part) for part in (ids[: ids.index(-1)], ids[ids.index(-1) + 1 :])] == [
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n",
        "\nwhat moves?<|im_end|>\n<|im_start|>assistant\nBest option:(",
    ]
    assert model.tokenizer.convert_tokens_to_ids("<|im_end|>") in model.stop_tokens


@pytest.mark.parametrize("kind", PORTS)
def test_scores_depend_on_the_clip_but_not_on_the_batch(settings, kind):
    model = load_port(settings[kind], device="auto")
    clips = [make_frames(5), make_frames(1, 57, 40) // 4]
    conversations = [Conversation(frames, np.arange(len(frames)), (PROMPT,)) for frames in clips]
    batched = torch.tensor(list(model.likelihoods(conversations)))
    assert_close(batched, torch.tensor([next(model.likelihoods([conversation])) for conversation in conversations]))
    assert (batched[0] - batched[1]).abs().max() > 0.01
    assert list(model.generate(conversations)) == [
        next(model.generate([conversation])) for conversation in conversations
    ]

    bfloat16_model = load_port(settings[kind], "bfloat16", device="auto")
    torch.testing.assert_close(torch.tensor(list(bfloat16_model.likelihoods(conversations))), batched, atol=0.3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "key", "tensor", "message"),
    [
        ("llava-video", "model.image_newline", None, "no model.image_newline"),
        ("llava-video", f"{LLAVA_TOWER_PREFIX}encoder.layers.25.mlp.fc2.bias", None, "missing_keys"),
        ("llava-video", "model.faster_token", torch.zeros(32), "unexpected_keys"),
        ("video-llava", "lm_head.weight", None, "missing_keys"),
        ("video-llava", "model.norm.weight", torch.zeros(31), "mismatched_keys"),
        ("video-llava", "model.mm_projector.4.bias", torch.zeros(32), "mm_projector"),
        (
            "videochat2",
            "llama_model.base_model.model.model.layers.1.self_attn.v_proj.lora_B.default.weight",
            None,
            "lora_B",
        ),
        ("videochat2", "llama_model.base_model.model.lm_head.lora_A.default.weight", torch.zeros(1), "unexpected_keys"),
        ("videochat2", "qformer.bert.encoder.layer.10.crossattention.self.key.bias", None, "missing_keys"),
    ],
)
def test_a_missing_unexpected_or_mismatched_tensor_is_rejected(tmp_path, kind, key, tensor, message):
    port = save_tiny_port(kind, tmp_path)
    for file in [*tmp_path.glob("model/*.safetensors"), *tmp_path.glob("model/*.pth")]:
        read, write = (torch.load, torch.save) if file.suffix == ".pth" else (load_file, save_file)
        state = {name: value.clone() for name, value in (read(file) | {key: tensor}).items() if value is not None}
        write(state, file)
    with pytest.raises(TvaError, match=message):
        load_port(port)


@pytest.mark.parametrize(("kind", "name"), [("llava-video", "tokenizer.json"), ("video-llava", "tokenizer.model")])
def test_a_missing_tokenizer_is_rejected(tmp_path, kind, name):
    port = save_tiny_port(kind, tmp_path)
    (tmp_path / "model" / name).unlink()
    with pytest.raises(TvaError, match=name):
        load_port(port)
