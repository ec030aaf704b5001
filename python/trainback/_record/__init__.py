"""`trainback record`: runs an unchanged script, and finds its training loop and its state.

Nothing here imports NumPy or a framework before the script does, since a script may first set the
variables that steer their threads.
"""
