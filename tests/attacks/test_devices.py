"""Out-of-memory recovery, host synchronisation, prefetching and compilation, tested on any device."""

import copy
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import torch
from attack_parts import load_tiny_encoder, make_clip, run_attack
from torch.utils._python_dispatch import TorchDispatchMode

from tva.attacks.engine import compute_loss_gradient
from tva.compute.prefetch import prefetch_items
from tva.encoders import compilation
from tva.encoders.embedding import embed_videos
from tva.errors import TvaError
from tva.study.presets import resolve_preset

needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def make_memory_limited_encoder(max_frames):
    encoder = copy.deepcopy(load_tiny_encoder("xclip"))
    encoder.out_of_memory_count = 0

    def enforce_limit(_, inputs):
        if len(inputs[0]) > max_frames:
            encoder.out_of_memory_count += 1
            raise torch.OutOfMemoryError

    encoder.blocks[1].register_forward_pre_hook(enforce_limit)
    return encoder


@pytest.mark.parametrize("frames", [8, 40])
def test_attack_retries_with_smaller_passes_and_keeps_that_size(frames):
    clips, encoder = [make_clip(frames, seed=seed) for seed in range(9)], make_memory_limited_encoder(16)
    actual = run_attack(clips, encoder, "tva", frames_per_pass=64, steps=1)
    assert encoder.out_of_memory_count == 2
    assert np.array_equal(actual, run_attack(clips, load_tiny_encoder("xclip"), "tva", frames_per_pass=16, steps=1))


def test_embedding_retries_with_smaller_passes():
    clips = [make_clip(frames, seed=seed) for seed, frames in enumerate([8, 8, 8, 40])]
    encoder = make_memory_limited_encoder(8)
    torch.testing.assert_close(
        list(embed_videos(encoder, clips)), list(embed_videos(load_tiny_encoder("xclip"), clips))
    )
    assert encoder.out_of_memory_count


def test_insufficient_memory_for_one_clip_is_an_error():
    with pytest.raises(TvaError, match="too little memory for 8 frames"):
        run_attack([make_clip()], make_memory_limited_encoder(7), "tva")


class SynchronisationCounter(TorchDispatchMode):
    """Counts the operations that force a host-device synchronisation."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += any(name in str(function) for name in ("_local_scalar", "nonzero", "masked_select", "equal"))
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("method", ["strong", "tva-ftm", "di-fgsm", "ti-fgsm", "sim", "bsr"])
def test_no_step_synchronises_with_the_host(method):
    def count_synchronisations(steps):
        with SynchronisationCounter() as mode:
            run_attack([make_clip()], load_tiny_encoder("dinov2"), method, steps=steps)
        return mode.count

    count_synchronisations(3)  # loads the encoder, and caches its reference statistics
    assert 0 < count_synchronisations(3) == count_synchronisations(6)


def test_next_item_is_prefetched_while_the_current_one_is_in_use():
    produced = [threading.Event() for _ in range(3)]
    items = prefetch_items(event.set() or index for index, event in enumerate(produced))
    assert next(items) == 0
    assert produced[1].wait(10)
    assert not produced[2].is_set()
    assert list(items) == [1, 2]
    with pytest.raises(ZeroDivisionError):
        list(prefetch_items(1 / number for number in (1, 0)))


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_blocks_give_the_same_gradient(device):
    encoder, attack = load_tiny_encoder("siglip", device=device), resolve_preset("strong", {"depths": []})
    if not compilation._has_compiler(encoder.device):
        pytest.skip("needs a compiler")
    eager_gradient = compute_loss_gradient(make_clip(), encoder, attack, 0)[1]
    with compilation.compile_blocks(encoder):
        compiled_gradient = compute_loss_gradient(make_clip(), encoder, attack, 0)[1]
    assert 0 < (eager_gradient - compiled_gradient).norm() < 1e-2 * eager_gradient.norm()
    assert torch.equal(compute_loss_gradient(make_clip(), encoder, attack, 0)[1], eager_gradient)


def test_only_large_bfloat16_workloads_are_compiled():
    bfloat16_encoder, float32_encoder = (
        load_tiny_encoder("siglip", precision) for precision in ("bfloat16", "float32")
    )
    assert [
        compilation.should_compile(*case)
        for case in [(bfloat16_encoder, 1e12), (bfloat16_encoder, 32), (float32_encoder, 1e12)]
    ] == [True, False, False]


def test_blocks_run_in_eager_mode_without_a_compiler(tmp_path):
    code = """
    import numpy as np
    from attack_parts import make_clip, run_attack, load_tiny_encoder
    from tva.encoders import compilation

    expected = run_attack([make_clip()], load_tiny_encoder("siglip"), "tva")
    compilation.should_compile = lambda *_: True
    assert np.array_equal(run_attack([make_clip()], load_tiny_encoder("siglip"), "tva"), expected)
    assert compilation._has_compiler.cache_info().misses
    """
    environment = {"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], env=os.environ | environment, check=True)
