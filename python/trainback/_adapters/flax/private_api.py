"""Every private name of Flax that trainback uses."""

# Of the attributes in which NNX notes the trace that may change an object, and its own layout.
BOOKKEEPING = ("_pytree__", "_object__", "_trace_state")
