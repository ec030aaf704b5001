"""Native objects whose contents can be read and set as plain values: a text in memory, and a pandas
table with plain columns, such as a history or a column of predictions."""

import io
import sys
from typing import Any

from trainback._base.values import is_a

_PLAIN_TYPES = ("bool", "int", "uint", "float", "object", "str")


def take_apart(value: Any) -> dict[str, Any] | None:
    if type(value) is io.StringIO and not value.closed:
        return {"text": value.getvalue(), "at": value.tell()}
    if not is_a(value, "pandas", "DataFrame") or type(value).__name__ != "DataFrame":
        return None
    types = [str(it) for it in (*value.dtypes, value.index.dtype, value.columns.dtype)]
    if not all(it.startswith(_PLAIN_TYPES) for it in types) or value.index.nlevels > 1:
        return None
    columns = [value.iloc[:, at].tolist() for at in range(value.shape[1])]
    axes = [[it.tolist(), it.name] for it in (value.index, value.columns)]
    return {"columns": columns, "types": types, "axes": axes}


def put_together(parts: dict[str, Any], into: Any = None) -> Any:
    if "text" not in parts:
        return _table_of(parts, into)
    text = io.StringIO() if into is None else into
    text.seek(0)
    text.truncate()
    text.write(parts["text"])
    text.seek(min(parts["at"], text.tell()))
    return text


def _table_of(parts: dict[str, Any], into: Any) -> Any:
    pandas, types = sys.modules["pandas"], parts["types"]
    if not all(it.startswith(_PLAIN_TYPES) for it in types):
        raise ValueError("a table with other than plain columns")
    index, names = (
        pandas.Index(labels, kind, name=name)
        for (labels, name), kind in zip(parts["axes"], types[-2:], strict=True)
    )
    columns = {at: pandas.Series(it, dtype=types[at]) for at, it in enumerate(parts["columns"])}
    table = pandas.DataFrame(columns, range(len(index))).set_axis(index).set_axis(names, axis=1)
    if into is not None:
        into.__init__(table)
    return table if into is None else into
