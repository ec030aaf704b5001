"""The run of Keras's fit that a release stored resumes and replays to the same bits."""

from golden import expect_resumes_and_replays


def test_fit(tmp_path):
    expect_resumes_and_replays("keras", "keras_fit.py", tmp_path, 4, 12)
