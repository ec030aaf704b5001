"""Every private name of PyTorch Geometric that trainback uses."""

from typing import Any

from torch_geometric.data import Batch

from trainback._interface.private_names import PrivateNames

store_key = PrivateNames("torch_geometric").attribute("_key")
_LINKS = ("_mapping", "_parent", "_key", "_cached_attr")


def _is_note(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name not in _LINKS


def notes_of(store: Any) -> dict[str, Any]:
    """What it keeps beside its attributes, such as where each graph of a batch begins."""
    return {name: it for name, it in vars(store).items() if _is_note(name)}


def set_notes(store: Any, notes: dict[str, Any]) -> None:
    vars(store).update({name: it for name, it in notes.items() if _is_note(name)})


def batch_class(kind: type) -> type:
    """It is made by making an empty batch, as collating does."""
    return type(Batch(_base_cls=kind))
