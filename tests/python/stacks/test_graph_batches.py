"""A batch of PyTorch Geometric is one object for many graphs."""

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from warm import Warm, warm_python

import trainback
from trainback._state import tree

SCRIPT = """
    import os, torch, trainback
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GCNConv, global_mean_pool

    class Graphs(torch.utils.data.Dataset):
        def __len__(self):
            return 32

        def __getitem__(self, index):
            assert not os.environ.get("NO_DATA")
            nodes = torch.arange(3 + index % 4)
            x = torch.full((len(nodes), 2), index / 32)
            x[1, 1] = torch.nan if index == 21 else 0
            return Data(x, torch.stack([nodes, nodes.roll(1)]), y=torch.tensor([index / 32]))

    trainback.seed(0)
    model = GCNConv(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    batches = DataLoader(Graphs(), 8, num_workers=int("RUN" in os.environ))
    if "RUN" in os.environ:
        run = trainback.Run(os.environ["RUN"])
        run.track(model=model, optimizer=optimizer)
        batches = run.steps(batches)
    for data in batches:
        data = data.to("cpu")
        out = global_mean_pool(model(data.x, data.edge_index), data.batch, data.num_graphs)
        optimizer.zero_grad()
        (loss := (out[:, 0] - data.y).square().mean()).backward()
        optimizer.step()
        if "RUN" in os.environ:
            run.log(loss=loss)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch_geometric") as found:
        yield found


@pytest.mark.parametrize("under_record", [False, True])
def test_a_nan_names_its_graph_and_the_bundle_replays(python, tmp_path, under_record):
    program = Warm(python, tmp_path, SCRIPT)
    program.train(under_record)
    failure = trainback.open(tmp_path / "run").failure
    assert [it.index for it in failure.records] == [21]
    assert "batch['x'] holds NaN" in failure.message
    made = program.command("bundle", "run", "-o", "failure.tbk", "--minimize")
    assert [it["index"] for it in made["bundle"]["records"]] == [*range(8, 16), 21]
    result = program.command("replay", "failure.tbk", NO_DATA=1)
    assert (result["reproduced"], result["failure"]["records"]) == ("identical", [{"index": 21}])


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 100 if key == "other_index" else super().__inc__(key, value, *args, **kwargs)


def typed(number):
    graph = HeteroData(name=f"graph {number}")
    graph["paper"].x, graph["author"].x = torch.rand(2 + number, 3), torch.rand(2, 1)
    graph["author", "writes", "paper"].edge_index = torch.tensor([[0, 1], [1, 0]])
    return graph


def paired(number):
    return Pair(x=torch.rand(2 + number, 3), other_index=torch.tensor([number]))


@pytest.mark.parametrize("make", [typed, paired])
def test_a_stored_batch_still_splits_into_its_graphs(make):
    batch = Batch.from_data_list([*map(make, range(3))], follow_batch=["x"])
    again = tree.SavedState(tree.encode({"batch": batch})).read("batch")
    assert (type(again), again.num_graphs) == (type(batch), 3)
    for ours, theirs in zip(
        [again, *again.to_data_list()], [batch, *batch.to_data_list()], strict=True
    ):
        assert repr(ours.to_dict()) == repr(theirs.to_dict())
