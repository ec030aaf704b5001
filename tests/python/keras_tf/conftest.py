import pytest
from warm import Warm, warm_python

pytest.register_assert_rewrite("tf_scripts")


@pytest.fixture(scope="session")
def plain_python(tmp_path_factory):
    """Gives what a script prints in a process that has never imported trainback."""
    with warm_python(tmp_path_factory.mktemp("plain"), "tf_keras", own=()) as python:

        def run(folder, text):
            folder.mkdir(exist_ok=True)
            script = Warm(python, folder, text)
            done = script.execute(*script.words)
            assert done.returncode == 0, script.err
            return done.stdout.decode()

        yield run


@pytest.fixture(scope="session")
def tf_python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "tf_keras", "trainback") as python:
        yield python
