"""Every private name of Hugging Face's datasets that trainback uses."""

from typing import Any

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("datasets")

shuffle_buffer_class = _names.member(
    "datasets.iterable_dataset", "BufferShuffledExamplesIterable", type
)
stage_class = _names.member("datasets.iterable_dataset", "_BaseExamplesIterable", type)
loaded_state = _names.attribute("_starting_state_dict")


def lasting_attributes(value: Any) -> dict[str, Any]:
    """Of a dataset or a stage. Each pass makes the others anew, and writes to them as it reads."""
    kept = ("_ex_iterable", "_epoch")
    return {name: it for name, it in vars(value).items() if name in kept or name[0] != "_"}
