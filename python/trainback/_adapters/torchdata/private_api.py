"""Every private name of torchdata that trainback uses."""

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("torchdata")

iterator = _names.attribute("_iterator")
# Whether state_dict() has made that iterator, for the next pass to take.
has_opened_early = _names.attribute("_initial_iter_for_state_dict", bool)
