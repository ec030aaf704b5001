"""A script that knows nothing of trainback. Its batch at step 150 has the wrong shape."""

import numpy as np

generator = np.random.default_rng()
weights = np.zeros(4)
for step in range(200):
    x = generator.normal(size=(16, 3 if step == 150 else 4))
    weights -= 0.01 * x.T @ (x @ weights - x.sum(axis=1))
