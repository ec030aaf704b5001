"""Every private name of Accelerate that trainback uses."""

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("accelerate")
_attribute = _names.attribute

prepared_optimizers = _attribute("_optimizers", list)  # Of an Accelerator.
