import os

import pytest

pytest.register_assert_rewrite("golden", "support", "surface")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
