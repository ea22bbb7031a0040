import copy
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.cluster import KMeans
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import pycrust
from pycrust.active import STRATEGIES, query
from pycrust.active.geometry import kmeans
from pycrust.selection import spread
from pycrust.selection.run import Run
from pycrust.selection.space import as_space

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def network(classes=4):
    torch.manual_seed(0)
    layers = [nn.Linear(6, 12), nn.BatchNorm1d(12), nn.Tanh(), nn.Linear(12, classes)]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def inputs(n=200):
    return 3 * torch.randn(n, 6, generator=torch.Generator().manual_seed(1))


def probabilities(model, x):
    return model(x).double().softmax(1).numpy()


@given(
    strategy=st.sampled_from(STRATEGIES),
    classes=st.sampled_from([1, 2, 13]),
    distinct=st.sampled_from([1, 3, 30]),
    labelled=st.lists(st.integers(0, 29), max_size=20),
    share=st.sampled_from([0, 0.1, 0.5, 1]),
)
def test_exactly_k_new_indices(strategy, classes, distinct, labelled, share):
    k = int(share * (30 - len(set(labelled))))
    picks = query(network(classes), inputs(30)[np.arange(30) % distinct], k, strategy, labelled)
    assert picks.dtype == np.int64 and len(set(picks)) == len(picks) == k
    assert set(picks) <= set(range(30)) - set(labelled)


def test_entropy_and_margin():
    model, x = network(), inputs()
    p = probabilities(model, x)
    assert list(query(model, x, 20, "entropy")) == list(np.argsort(-entropy(p, axis=1))[:20])
    assert list(query(model, x, 20, "margin")) == list(np.diff(np.sort(p))[:, -1].argsort()[:20])


def test_confident_samples_are_still_ranked():
    x = torch.tensor([[0.0, 300], [0, 120], [0, 200]])
    assert list(query(nn.Identity(), x, 3, "entropy")) == [1, 2, 0]


def test_mcp_takes_boundaries_in_turns():
    model, x = network(), inputs()
    buckets, expected = defaultdict(list), []
    for row, p in enumerate(probabilities(model, x)):
        first, second = np.argsort(-p)[:2]
        buckets[first, second].append((p[second] / p[first], row))
    queues = [sorted(bucket) for bucket in buckets.values()]
    while len(expected) < 41:
        heads = sorted((queue.pop() for queue in queues if queue), reverse=True)
        expected += [row for _, row in heads]
    assert list(query(model, x, 41, "mcp")) == expected[:41]


def test_dre_mirrors_the_histogram_of_entropies():
    model, x = network(), inputs(4000)
    values = entropy(probabilities(model, x), axis=1)
    counts, edges = np.histogram(values, 50)
    picked = np.histogram(values[query(model, x, 1000, "dre")], edges)[0]
    cut = np.flatnonzero(picked)[0]
    np.testing.assert_array_equal(picked[cut + 1 :], np.ceil(counts / 4)[cut + 1 :])


def test_expected_error_equals_retraining_the_head():
    model, x = network(3), inputs(25)
    features, errors = model[:-1](x), np.zeros(25)
    for row, p in enumerate(probabilities(model, x)):
        for label in range(3):
            head = copy.deepcopy(model[-1]).requires_grad_()
            nn.functional.cross_entropy(head(features[row]), torch.tensor(label)).backward()
            torch.optim.SGD(head.parameters(), 1 / (1 + features[row].square().sum())).step()
            errors[row] += p[label] * (1 - head(features).softmax(1).amax(1)).mean().item()
    assert list(query(model, x, 8, "expected_error")) == list(errors.argsort()[:8])


@pytest.mark.parametrize("own", [True, False])
def test_bald_finds_disagreement_and_mc_dropout_finds_doubt(own):
    first, last = nn.Linear(40, 40, bias=False), nn.Linear(40, 2, bias=False)
    nn.init.eye_(first.weight)
    last.weight.data = torch.eye(2).repeat(1, 20)
    model = nn.Sequential(first, nn.Dropout(0.5 * own), last)
    # An even chance under any mask; large terms that cancel; a clear case.
    x = torch.stack([torch.zeros(40), torch.full((40,), 9.0), torch.tensor([9.0, 0]).repeat(20)])
    assert list(query(model, x, 3, "mc_dropout")) == [0, 1, 2]
    assert list(query(model, x, 1, "bald")) == [1]
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_k_center_keeps_away_from_labelled_samples():
    model, x, chosen = network(), inputs(), [150, 3, 77]
    table = cdist(model[:-1](x), model[:-1](x))
    for pick in query(model, x, 30, "k_center", chosen):
        assert pick == table[chosen].min(0).argmax()
        chosen.append(pick)


def test_badge_is_seeding_on_the_dense_gradients():
    model, x = network(), inputs()
    p = probabilities(model, x)
    dense = ((p - np.eye(4)[p.argmax(1)])[:, :, None] * model[:-1](x).numpy()[:, None]).reshape(
        200, -1
    )
    space, first = as_space(dense, "sqeuclidean", "", Run.of()), np.square(dense).sum(1).argmax()
    expected = spread.kmeans_seeds(space, 30, first, Run.of(seed=4))
    assert list(query(model, x, 30, "badge", seed=4)) == list(expected)


def test_medoids_weighs_samples_by_entropy():
    model, x = network(), inputs()
    weights = entropy(probabilities(model, x), axis=1)
    expected = pycrust.select(model[:-1](x), 10, sample_weight=weights, keep=[0, 9]).indices
    assert list(query(model, x, 10, "medoids", [0, 9])) == list(expected)


def covering_closest_calls(rows, p, k, labelled):
    """The default strategy, with the textbook greedy."""
    margins, free = np.diff(np.sort(p))[:, -1], np.delete(np.arange(len(p)), labelled)
    count = 2 * k + int(np.ceil(3 * len(free) / (1 + len(labelled) / p.shape[1])))
    doubted = free[margins[free].argsort()[:count]]
    table, chosen = cdist(rows[doubted], rows), list(labelled)
    for _ in range(k):
        nearest = table[:, chosen].min(1, initial=np.inf, keepdims=True)
        costs = (1 - margins[doubted]) @ np.minimum(nearest, table[:, doubted])
        chosen.append(doubted[costs.argmin()])
    return chosen[len(labelled) :]


@pytest.mark.parametrize("count", [0, 5, 30, 120])
def test_the_default_covers_the_closest_calls(count):
    model, x, labelled = network(), inputs(), list(range(count))
    expected = covering_closest_calls(model[:-1](x), probabilities(model, x), 8, labelled)
    assert sorted(query(model, x, 8, labelled=labelled)) == sorted(expected)


def test_the_default_explores_with_few_labels_and_refines_with_many():
    homes = np.arange(600) % 6  # only the first cluster lies on the boundary
    x, model = inputs(600) / 30 + 9 * torch.eye(6)[homes], nn.Linear(6, 2, bias=False)
    model.weight.data = torch.tensor([[0.0] * 6, [0.0] + [0.2] * 5])
    assert set(homes[query(model, x, 6)]) == set(range(6))
    assert set(homes[query(model, x, 6, labelled=range(60))]) == {0}


def test_the_default_takes_a_model_without_one_last_layer():
    class Ensemble(nn.ModuleList):
        def forward(self, x):
            return sum(member(x).softmax(1) for member in self) / len(self)

    model = Ensemble([network(), nn.Linear(6, 4), nn.Linear(6, 4)]).requires_grad_(False)
    p = model(x := inputs()).numpy()
    expected = covering_closest_calls(p, p, 8, range(30))
    assert sorted(query(model, x, 8, labelled=range(30))) == sorted(expected)
    with pytest.raises(ValueError, match="name the module"):
        query(model, x, 8, "badge")


def test_clusters_give_their_most_uncertain_and_their_most_central_member():
    homes = np.arange(120) % 6
    x, model = inputs(120) / 30 + 9 * torch.eye(6)[homes], network()[0]
    doubt = entropy(probabilities(model, x), axis=1)
    groups = [np.flatnonzero(homes == home) for home in range(6)]
    central = {rows[(x[rows] - x[rows].mean(0)).norm(dim=1).argmin()] for rows in groups}
    assert set(query(model, x, 6, "cluster")) == {rows[doubt[rows].argmax()] for rows in groups}
    assert set(query(model, x, 6, "representative")) == central


def test_kmeans_is_as_tight_as_scikit_learns():
    x = inputs(2000)
    homes = kmeans(x, 40, Run.of())[0]
    cost = sum((x[homes == h] - x[homes == h].mean(0)).square().sum() for h in range(40))
    assert cost < 1.05 * KMeans(40, random_state=0).fit(x.numpy()).inertia_


@every_strategy
def test_the_model_and_the_random_state_come_back_as_they_were(strategy):
    model, x = nn.Sequential(nn.Dropout(0.2), *network()), inputs(60)
    expected = query(model.eval(), x, 9, strategy, seed=3)
    before, state = copy.deepcopy(model.train().state_dict()), torch.get_rng_state()
    assert list(query(model, x, 9, strategy, seed=3)) == list(expected)
    assert all(module.training for module in model.modules())
    assert torch.get_rng_state().equal(state)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_every_form_of_pool_gives_indices_into_it():
    model, x = network(), inputs(50)
    secret, order = torch.full((50,), -1), list(range(49, -1, -1))
    pools = [
        x.double().numpy(),
        (x, secret),
        TensorDataset(x),
        list(x),
        [{"image": row, "label": "unknown", "id": 3} for row in x],
        DataLoader(Subset(TensorDataset(x[order], secret), order), 7, True, drop_last=True),
    ]
    mask = np.arange(50) < 5
    expected = list(query(model, x, 9, labelled=range(5)))
    assert all(list(query(model, pool, 9, labelled=mask)) == expected for pool in pools)


def test_tokens_and_a_named_head():
    torch.manual_seed(0)
    model = nn.Sequential(nn.EmbeddingBag(20, 8), nn.Linear(8, 3)).requires_grad_(False)
    tokens = torch.randint(20, (30, 5))
    doubt = entropy(probabilities(model, tokens), axis=1)
    assert query(model, tokens, 1, "entropy")[0] == doubt.argmax()
    assert list(query(model, tokens, 5, "badge", head="1")) == list(
        query(model, tokens, 5, "badge")
    )


def test_random_is_uniform():
    counts = Counter(query(network(), inputs(4), 1, "random", [2], seed=s)[0] for s in range(150))
    assert set(counts) == {0, 1, 3} and min(counts.values()) > 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 9, "labelled": [0, 1]}, "at most the 8 samples left"),
        ({"k": 1.5}, "k must be an integer"),
        ({"strategy": "best"}, "strategy must be one of"),
        ({"labelled": [-1]}, "labelled must list rows from 0 to 9"),
        ({"labelled": [0.5]}, "labelled must list row numbers"),
        ({"pool": "images/"}, "pool must be a Dataset"),
        ({"pool": inputs(0)}, "pool must hold at least one"),
        ({"pool": inputs(10).index_fill(0, torch.tensor(7), np.nan), "labelled": [0]}, "sample 7"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        query(**{"model": network(), "pool": inputs(10), "k": 2, **change})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_strategy
def test_a_model_on_a_gpu(strategy):
    picks = set(query(network().cuda(), inputs(), 20, strategy, [0]))
    same = picks & set(query(network(), inputs(), 20, strategy, [0]))
    assert len(picks) == 20 and (strategy in ("bald", "mc_dropout") or len(same) > 15)
