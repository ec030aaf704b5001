"""PyTorch's random generators."""

import functools
import struct
from collections.abc import Callable, Iterable

import torch

from trainback import _core
from trainback._adapters.torch import private_api, rnn_dropout
from trainback._interface.state import GeneratorKind, GlobalGenerator, MersenneMemory
from trainback._state.mersenne import WORDS, memory_at

KIND = GeneratorKind(
    get=lambda g: g.get_state().numpy(),
    set=lambda g, state: g.set_state(torch.from_numpy(state)),
    fingerprint=lambda g: _core.hash_bytes(g.get_state().numpy()),
    seed=lambda g, seed: g.manual_seed(seed),
)


@functools.cache
def cpu_generator() -> GlobalGenerator:
    """Used in place, or else through a copy with the same bits, as _state/mersenne.py explains."""
    generator, size = torch.default_generator, private_api.GENERATOR_MEMORY.size
    if (address := private_api.generator_address(generator)) is not None:
        return GlobalGenerator.of(generator, KIND, _layout(memory_at(generator, address, size)))
    copy = memoryview(bytearray(size))

    def load() -> None:
        copy[:] = private_api.generator_memory_from(KIND.get(generator))

    def store() -> None:
        state = private_api.generator_state_from(copy)
        generator.set_state(torch.frombuffer(state, dtype=torch.uint8))

    load()  # Checks the layout before anything is stored.
    return GlobalGenerator.of(generator, KIND, _layout(copy)._replace(load=load, store=store))


def take_entropy(draw: Callable[[], int]) -> None:
    @functools.wraps(torch.seed)
    def seed() -> int:
        torch.manual_seed(drawn := draw())
        return drawn

    torch.seed = torch.random.seed = seed
    seed()


def start_cuda(names: Iterable[str]) -> None:
    if any(it.startswith("cuda") for it in names) and torch.cuda.device_count() > 0:
        torch.cuda.init()


def cuda_generators() -> dict[str, GlobalGenerator]:
    found = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    own = {f"cuda{index}": GlobalGenerator.of(it, KIND) for index, it in enumerate(found)}
    return own | {f"cudnn{index}": rnn_dropout.on_gpu(index, it) for index, it in enumerate(found)}


def _layout(memory: memoryview) -> MersenneMemory:
    at = private_api.GENERATOR_FIELDS
    end_of_words = at["words"] + WORDS.size
    return MersenneMemory(
        words=[memory[: at["left"]], memory[at["words"] : end_of_words]],
        seeded=[
            (memory[at["left"] : at["words"]], struct.pack("i?I", 1, True, 0)),
            (memory[at["spares"] :], bytes(len(memory) - at["spares"])),
        ],
        state=[
            memory[: at["seeded"]],
            memory[at["next"] : end_of_words],
            *(memory[flag : flag + 1] for flag in private_api.GENERATOR_SPARE_FLAGS),
        ],
    )
