"""A loop over epochs on shuffled lists. Usage: numpy_loop.py FOLDER [kill|fail STEP]"""

import os
import random
import signal
import sys
import time

import numpy as np

import trainback

folder, ending, last = [*sys.argv[1:], None, -1][:3]
trainback.seed(3)
rows = np.arange(48.0).reshape(12, 4)
state = {"w": np.zeros(4), "rate": 0.5, "history": []}
noise = np.random.default_rng(4)
run = trainback.Run(folder, every=4)
run.track(state=state, noise=noise)
for _ in range(run.epoch, 3):
    for x in run.steps(np.split(rows[np.random.permutation(12)], 6)):
        if run.step == int(last):
            time.sleep(1)
            if ending == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("a planted fault")
        state["w"] += state["rate"] * x.sum(0) + noise.integers(8) + random.randrange(8)
        run.log(loss=state["w"].sum())
    state["rate"] /= 2
    state["history"].append(float(state["w"][0]))
