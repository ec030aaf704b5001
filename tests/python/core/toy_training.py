"""A tiny training step that draws on both generators."""

import random

import numpy as np
from support import bits

import trainback


def seeded_state(run):
    trainback.seed(5)
    state = {"w": np.zeros(3), "rate": 1.0, "seen": []}
    run.track(state=state)
    return state


def learn(run, state, x):
    state["w"] += state["rate"] * (np.random.normal(size=3) + random.random() * x)
    state["seen"].append(float(x))
    run.log(loss=state["w"].sum())


def result(state):
    return bits([state["w"]]), state["rate"], state["seen"]
