"""The functions that save a model from native code, and so without Python's open()."""

from trainback._interface.registry import Saver

SAVERS = (
    Saver("torch", "save", 1, "f"),
    Saver("safetensors", "serialize_file", 1, "filename"),
    Saver("h5py.h5f", "create", 0, "name"),
)
