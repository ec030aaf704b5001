from manual import blocks
from warm import Warm


def test_the_page_on_tensorflow(tf_python, tmp_path):
    (text,) = blocks("docs/tensorflow.md", "python")
    page = Warm(tf_python, tmp_path, text)
    assert page.execute(*page.words).returncode == 0
