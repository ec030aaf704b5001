"""Every private name of Hugging Face's datasets that trainback uses."""

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("datasets")

shuffle_buffer_class = _names.member(
    "datasets.iterable_dataset", "BufferShuffledExamplesIterable", type
)
stage_class = _names.member("datasets.iterable_dataset", "_BaseExamplesIterable", type)
loaded_state = _names.attribute("_starting_state_dict")
# Each pass makes these anew and writes to them as it reads, in some stages from other threads.
PROGRESS = ("_state_dict", "_original_state_dict")
