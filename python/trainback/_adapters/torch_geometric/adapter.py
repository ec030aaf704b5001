"""Shows a graph's attributes, and stores it as them."""

from typing import Any

from torch_geometric.data import Batch, Data, HeteroData, TemporalData

from trainback._adapters.torch_geometric import private_api
from trainback._interface.adapter import Adapter
from trainback._sources.batch_objects import class_named, name_of

_GRAPHS = (Data, HeteroData, TemporalData)


class GraphAdapter(Adapter):
    def contents_of(self, value: Any) -> dict[Any, Any] | None:
        if not isinstance(value, _GRAPHS):
            return None
        stores = {private_api.store_key(it): dict(it.items()) for it in value.stores}
        own: dict[Any, Any] = stores.pop(None, {})
        return own | stores

    def encode_value(self, value: Any) -> tuple[str, Any] | None:
        if not isinstance(value, _GRAPHS):
            return None
        # A batch's class is made when it is first needed, from that of its graphs.
        kind = next(it for it in type(value).__mro__ if _is_graph_class(it))
        stores = {
            private_api.store_key(it): {
                "items": dict(it.items()),
                "notes": private_api.notes_of(it),
            }
            for it in value.stores
        }
        parts = {"class": name_of(kind), "is_batch": isinstance(value, Batch), "stores": stores}
        return "graph", parts

    def decode_value(self, kind: str, parts: Any) -> Any:
        found = next(filter(None, (class_named(parts["class"], it) for it in _GRAPHS)), None)
        if found is None or not _is_graph_class(found):
            raise ValueError(f"the script has no class of graphs named {parts['class']}")
        graph: Any = object.__new__(private_api.batch_class(found) if parts["is_batch"] else found)
        next(it for it in _GRAPHS if issubclass(found, it)).__init__(graph)
        for key, saved in parts["stores"].items():
            if key is not None and not isinstance(graph, HeteroData):
                raise ValueError("a type of nodes or edges in a graph that has none")
            store = graph.stores[0] if key is None else graph[key]
            for name, item in saved["items"].items():
                store[name] = item
            private_api.set_notes(store, saved["notes"])
        return graph


def _is_graph_class(kind: type) -> bool:
    return issubclass(kind, _GRAPHS) and not issubclass(kind, Batch)


ADAPTER = GraphAdapter()
