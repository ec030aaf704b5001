"""The part of fit that differs between Keras's back ends. Only the one in use is imported."""
