"""PyTorch Geometric, whose graphs and batches of graphs are objects with cycles within."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("torch_geometric", 9, f"{__name__}.adapter", value_kinds=("graph",))
