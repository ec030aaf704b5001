import os

import pytest

pytest.register_assert_rewrite(
    "golden", "manual", "own_files", "recorded", "support", "surface", "unasked"
)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["TRAINBACK_CACHE_SIZE"] = "0"  # Else a slow machine would change where a replay starts.
