"""Prepares text in plain Python, for bench/record_overhead.py. It prints the seconds taken."""

import collections
import random
import time
from collections.abc import Iterable, Iterator

import torch


def normalized(word: str) -> str:
    return word.lower().strip(".,")


def words_of(line: str) -> Iterator[str]:
    for word in line.split():
        if word := normalized(word):
            yield word


def encoded(words: Iterable[str], vocabulary: dict[str, int]) -> list[int]:
    ids = []
    for word in words:
        ids.append(vocabulary.setdefault(word, len(vocabulary)))
    return ids


def merged(ids: list[int], pairs: dict[tuple[int, int], int]) -> list[int]:
    out, at = [], 0
    while at < len(ids):
        pair = pair_at(ids, at)
        out.append(pairs.get(pair, ids[at]))
        at += 1 + (pair in pairs)
    return out


def pair_at(ids: list[int], at: int) -> tuple[int, int]:
    return ids[at], ids[at + 1] if at + 1 < len(ids) else -1


start = time.process_time()
random.seed(0)
known = ["".join(random.choices("abcdeXY", k=random.randint(2, 5))) for _ in range(3000)]
lines = []
for _ in range(40_000):
    lines.append(" ".join(random.choices(known, k=12)) + ".")
vocabulary: dict[str, int] = {}
documents, counts = [], collections.Counter[tuple[int, int]]()
for line in lines:
    documents.append(encoded(words_of(line), vocabulary))
for ids in documents:
    for at in range(len(ids)):
        counts[pair_at(ids, at)] += 1
pairs = {pair: len(vocabulary) + at for at, (pair, _) in enumerate(counts.most_common(500))}
for at, ids in enumerate(documents):
    documents[at] = merged(ids, pairs)
print(time.process_time() - start, torch.tensor(len(documents)).item())
