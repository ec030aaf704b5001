"""Importing this hides an installed TensorFlow from the process."""

import sys

sys.modules["tensorflow"] = None
