"""A loop over trainback.data, on table.toml here. Usage: table_loop.py FOLDER [LAST_STEP]"""

import sys

import numpy as np

import trainback

folder, last = [*sys.argv[1:], 12][:2]
trainback.seed(3)
pipeline = trainback.data.from_run_file("table.toml")
weights = np.zeros(3)
run = trainback.Run(folder, every=4)
run.track(weights=weights)
for x, y in run.steps(pipeline, epochs=None, until=int(last)):
    weights += (run.step + 1) * (x + y).sum(0)
    run.log(loss=weights.sum())
