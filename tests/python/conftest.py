import os

import pytest

pytest.register_assert_rewrite("golden", "own_files", "support", "surface")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
