"""Prints the milliseconds of a workload's step in PyTorch or JAX: the best of several rounds.

The peer trains on one batch that is in memory and saves nothing. Its compile time is left out.
"""

import argparse
import time

ROUNDS = 5
STEPS_A_ROUND = {"mlp": 500, "cnn": 20, "gpt": 8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["torch", "jax"])
    parser.add_argument("workload", choices=STEPS_A_ROUND)
    options = parser.parse_args()
    if options.peer == "jax":
        from jax import block_until_ready as wait_for
        from jax_workloads import on_one_batch
    else:
        from torch import Tensor
        from torch_workloads import on_one_batch

        wait_for = Tensor.item
    step = on_one_batch(options.workload)

    def milliseconds_each(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            result = step()
        wait_for(result)
        return 1e3 * (time.perf_counter() - start) / steps

    milliseconds_each(3)
    print(min(milliseconds_each(STEPS_A_ROUND[options.workload]) for _ in range(ROUNDS)))


if __name__ == "__main__":
    main()
