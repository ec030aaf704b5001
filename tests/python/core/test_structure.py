"""Only an adapter knows its framework, and only its private_api.py knows the private names.

import-linter holds the layers to their order; see pyproject.toml.
"""

import ast
import re
import sys
from pathlib import Path

import pytest
from support import script, succeed

import trainback

PACKAGE = Path(trainback.__file__).parent
FRAMEWORK = re.compile(
    r"torch|tensorflow|\btf\b|keras|\bjax|flax|lightning|transformers|hugging ?face|\bgloo|nccl"
    r"|accelerat|DataLoader|DistributedSampler",
    re.IGNORECASE,
)
# The integrations, the package that offers them, and the promise of stateless_uniform's bits.
MAY_NAME = {
    "huggingface.py": "huggingface|hugging face|transformers",
    "lightning.py": "lightning",
    "tensorflow.py": "tensorflow",
    "__init__.py": "huggingface|lightning|tensorflow",
    "random.py": "tensorflow|tf",
}
PRIVATE = re.compile(r"_[a-zA-Z]\w*|[\w.]*\.(_\w+|python|src)(\.[\w.]+)?")


def modules():
    return {str(it.relative_to(PACKAGE)): it.read_text() for it in PACKAGE.rglob("*.py")}


def frameworks_in(name, text):
    return {
        it for it in FRAMEWORK.findall(text) if not re.fullmatch(MAY_NAME.get(name, ""), it.lower())
    }


def private_names_in(text):
    """Those in strings and imports. ruff's SLF001 finds the attributes."""
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.add(node.value)
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("trainback"):
            found |= {node.module, *(it.name for it in node.names)}
        elif isinstance(node, ast.Import):
            found |= {it.name for it in node.names}
    suffixes = {"_runtime", "_per_second", "_time", "_backward"}  # Of public names.
    own = set(re.findall(r"(?:class |self\.)(\w+)", text))
    return set(filter(PRIVATE.fullmatch, found)) - suffixes - own


def test_no_framework_is_named_outside_the_adapters():
    neutral = {name: it for name, it in modules().items() if not name.startswith("_adapters/")}
    assert len(neutral) > 50
    assert {name: found for name, it in neutral.items() if (found := frameworks_in(name, it))} == {}
    assert frameworks_in("_run.py", "if is_a(value, 'torch', 'Tensor'):") == {"torch"}


def test_private_names_stand_only_in_private_api():
    own = {name: it for name, it in modules().items() if name.startswith("_adapters/")}
    for name, text in own.items():
        if "/portable/" in name and not name.endswith("/private_api.py"):
            # Its strings name operators. One that is renamed is refused, so none needs a check.
            text = re.sub(r'"_(?=[a-z])', '"', text)
        assert bool(private_names_in(text)) == name.endswith("/private_api.py"), name
    assert sum(it.endswith("/private_api.py") for it in own) >= 5


def test_no_module_imports_the_package_above_it_or_reads_bytecode():
    for name, text in modules().items():
        assert not re.search(r"\b(import dis|co_code|import trainback$)", text, re.MULTILINE), name
        imported = set(re.findall(r"^ *from trainback import (.*)", text, re.MULTILINE))
        assert imported <= {"_core"} or name == "__init__.py", name


TOY_FRAMEWORK = """
    __version__ = "1.0"
    class Counter:
        _count = 0
"""
TOY_ADAPTER = """
    import toy
    from trainback._interface.adapter import Adapter
    from trainback._interface.private_names import PrivateNames
    from trainback._interface.state import Accessor

    count = PrivateNames("toy").attribute("_count", int)

    class ToyAdapter(Adapter):
        def accessor_for(self, value):
            return Accessor(count, count.set) if isinstance(value, toy.Counter) else None

    ADAPTER = ToyAdapter()
"""


@pytest.fixture
def with_toy(tmp_path):
    """Gives a script's command, with one more folder among the adapters."""
    (folder := tmp_path / "more" / "toy").mkdir(parents=True)
    script(tmp_path, TOY_FRAMEWORK, "toy.py")
    script(folder, TOY_ADAPTER, "adapter.py")
    declaration = "FRAMEWORK = Framework('toy', 99, __name__ + '.adapter')"
    script(
        folder, f"from trainback._interface.registry import Framework\n{declaration}", "__init__.py"
    )
    start = f"""
        import sys, trainback
        trainback._adapters.__path__.append({str(folder.parent)!r})
        trainback._adapters.register_all()
        assert "toy" not in sys.modules
        import toy
        run, counter = trainback.Run({str(tmp_path / "run")!r}), toy.Counter()
    """.rstrip(" ")
    return lambda rest: script(tmp_path, start + rest)


def test_a_new_framework_is_a_new_folder(tmp_path, with_toy):
    words = with_toy("""
        run.track(counter=counter)
        for _ in run.steps(range(9), until=int(sys.argv[1])):
            counter._count += 2
        print(counter._count)
    """)
    assert (succeed([*words, 3]), succeed([*words, 5])) == ("6\n", "10\n")
    assert trainback.open(tmp_path / "run").environment["toy"] == "1.0"
    assert "toy" not in sys.modules


@pytest.mark.parametrize("change", ["del toy.Counter._count", "toy.Counter._count = 'none'"])
def test_a_private_name_that_has_changed_is_a_clear_error(with_toy, change):
    words = with_toy(f"""
        {change}
        try:
            run.track(counter=counter)
        except trainback.Error as error:
            print(error)
    """)
    assert "private name `_count`, and toy 1.0 lacks it or has changed it" in succeed(words)
