import pytest
from support import SLOW


def cases(all_of, *usual):
    """For `parametrize`. Only the `usual` ones run without TRAINBACK_SLOW_TESTS."""
    all_of = [*all_of]
    assert set(usual) <= set(all_of)
    return [pytest.param(*it, marks=() if it in usual else SLOW) for it in all_of]
