"""The Fisher diagonal on the models, data and settings that people have."""

import copy
import gc
import random

import numpy as np
import pytest
import torch
from fisher_cases import Net, assert_same, build, by_definition, head, inputs, square, tokens
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from pycrust.consolidation import fisher_diagonal


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def test_the_model_and_the_random_state_are_left_alone():
    model, x, y = build("cnn")
    model.body[4].eval()
    model.body[0].bias.requires_grad_(False)
    model(x).sum().backward()

    def snapshot():
        grads = [p.grad for p in model.parameters() if p.grad is not None]
        return (
            [module.training for module in model.modules()],
            [(p.requires_grad, p.stride()) for p in model.parameters()],
            [t.tolist() for t in (*model.state_dict().values(), *grads, torch.get_rng_state(), x)],
            random.getstate(),
        )

    before = snapshot()
    assert_same(fisher_diagonal(model, (x, y)), by_definition(model, x, y))
    everything = fisher_diagonal(model, (x, y), frozen=True)
    fisher_diagonal(model, x, "sampled")
    assert snapshot() == before
    assert_same(everything, by_definition(model.requires_grad_(), x, y))


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_autograd_settings_do_not_matter(context):
    model, x, y = build("cnn")
    model.float()
    with context():
        fisher = fisher_diagonal(model, (x.clone(), y.clone()))
    assert_same(fisher, by_definition(model, x, y), 1e-5)
    assert not any(values.is_inference() or values.requires_grad for values in fisher.values())


def test_any_form_of_data():
    model, x, y = build("mlp")
    dataset, expected = TensorDataset(x, y), by_definition(model, x, y)
    for data in (
        (x.numpy(), y.numpy().astype(np.uint8)),
        (x, functional.one_hot(y)),
        DataLoader(dataset, 4, shuffle=True, drop_last=True),
        [{"x": row, "label": label} for row, label in dataset],
        Stream(lambda: zip(x, y, strict=True)),
    ):
        assert_same(fisher_diagonal(model, data), expected)


@pytest.mark.parametrize("pool", [torch.sum, torch.mean])  # the mean depends on the padding
def test_a_collate_function_that_pads_and_puts_time_first(pool):
    torch.manual_seed(0)
    model = Net(lambda m, x: m.h(pool(m.a(x).tanh() * x, 0)), a=square(), h=head()).double()
    items = [(torch.randn(n % 8 + 1, 8).double(), n % 3) for n in range(16)]

    def collate(items):
        return pad_sequence([x for x, _ in items]), torch.tensor([y for _, y in items])

    twin = Net(lambda m, x: model.run(m, x.transpose(0, 1)), a=model.a, h=model.h)
    each = [by_definition(twin, x[None], [y]) for x, y in items]
    expected = {name: torch.stack([one[name] for one in each]).mean(0) for name in each[0]}
    assert_same(fisher_diagonal(model, DataLoader(items, 8, collate_fn=collate)), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: (z.new_zeros(len(z), 5), z),
        lambda z: {"logits": z, "other": 2 * z},
        lambda z: z.log_softmax(1),
        lambda z: z.softmax(1),
        lambda z: z.squeeze(),
    ],
)
def test_any_form_of_output(wrap):
    model, x, y = build("mlp", 9)
    expected = {f"inner.{name}": f for name, f in by_definition(model, x, y).items()}
    wrapped = Net(lambda m, x: wrap(m.inner(x)), inner=model)
    assert_same(fisher_diagonal(wrapped, (x, y)), expected)


@pytest.mark.parametrize("link", [lambda z: z, lambda z: z.sigmoid()[:, 0]])
def test_a_single_logit_is_logistic_regression(link):
    model = Net(lambda m, x: link(m.layer(x)), layer=nn.Linear(8, 1)).double()
    x, y = inputs((8,), classes=2)
    p = model.layer(x).sigmoid().detach()
    for kind, weight in {"empirical": (p - y[:, None]) ** 2, "true": p * (1 - p)}.items():
        expected = {"layer.weight": (weight * x**2).mean(0, True), "layer.bias": weight.mean(0)}
        assert_same(fisher_diagonal(model, (x, y), kind), expected)


class Caching(nn.Linear):
    """Computes its weights once in eval mode."""

    cache = None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def forward(self, x):
        self.cache = self.weight.tanh() if self.cache is None else self.cache
        return functional.linear(x, self.cache, self.bias)


def test_a_cache_from_an_earlier_evaluation_hides_no_parameter():
    model, (x, y) = Caching(8, 3).double(), inputs((8,))
    expected = by_definition(model, x, y)
    with torch.no_grad():
        model.eval()(x)
    assert_same(fisher_diagonal(model, (x, y)), expected)
    assert model.cache is None


def test_classes_that_are_masked_out():
    mask = torch.tensor([False, False, True])
    model = Net(lambda m, x: m.h(x).masked_fill(mask, -torch.inf), h=head()).double()
    x, y = inputs((8,), classes=2)
    assert_same(fisher_diagonal(model, (x, y)), by_definition(model, x, y))


def test_one_of_several_heads_can_be_named():
    model = Net(lambda m, x: (m.a(x), m.b(x)), a=head(), b=head()).double()
    x, y = inputs((8,))
    with pytest.raises(ValueError, match="several heads"):
        fisher_diagonal(model, (x, y))
    expected = by_definition(Net(lambda m, x: m.b(x), a=model.a, b=model.b), x, y)
    assert_same(fisher_diagonal(model, (x, y), head="b"), expected)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_checkpointing():
    def checkpointed(reentrant):
        torch.manual_seed(0)
        run = lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=reentrant)  # noqa: E731
        return tokens(run, a=square(), b=square()).double()

    x, y = inputs((2, 8))
    model = checkpointed(False)
    assert_same(fisher_diagonal(model, (x, y)), by_definition(model, x, y))
    for batch_size in (1, 8):
        with pytest.raises(ValueError, match="reentrant"):
            fisher_diagonal(checkpointed(True), (x, y), batch_size=batch_size)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_opacus_goes_on_training_as_if_nothing_had_happened():
    opacus = pytest.importorskip("opacus")
    model, x, y = build("depthwise")
    expected = by_definition(model, x, y)
    wrapped, twin = (opacus.GradSampleModule(copy.deepcopy(model)) for _ in range(2))
    assert_same(fisher_diagonal(wrapped, (x, y)), expected)
    assert_same(fisher_diagonal(wrapped._module, (x, y), batch_size=1), expected)
    for each in (wrapped, twin):
        functional.cross_entropy(each(x), y).backward()
    for ours, theirs in zip(wrapped.parameters(), twin.parameters(), strict=True):
        assert torch.equal(ours.grad_sample, theirs.grad_sample)


def test_compiled_and_distributed_models(tmp_path):
    model, x, y = build("cnn")
    expected = by_definition(model, x, y)
    assert_same(fisher_diagonal(torch.compile(model, backend="eager"), (x, y)), expected)
    store = f"file://{tmp_path}/store"
    torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(model)
        assert_same(fisher_diagonal(torch.compile(parallel, backend="eager"), (x, y)), expected)
        parallel(x).sum().backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
    finally:
        torch.distributed.destroy_process_group()


def test_memory_does_not_grow_with_the_data():
    model, x, y = build("cnn", 8)
    alive = []

    def samples():
        for batch in range(30):
            if batch in (3, 29):
                alive.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
            yield from zip(x, y, strict=True)

    gc.disable()  # what only the cycle collector frees piles up as well
    try:
        fisher_diagonal(model, Stream(samples), batch_size=8)
    finally:
        gc.enable()
    assert alive[1] <= alive[0]


def test_bad_input_is_named():
    model, x, y = build("mlp")
    broken = x.clone()
    broken[11, 0] = torch.nan
    for call, message in [
        (lambda: fisher_diagonal(model, (broken, y)), "NaN or infinity in row 11"),
        (lambda: fisher_diagonal(model, (x, y.index_fill(0, torch.tensor(12), 3))), "3 in row 12"),
        (lambda: fisher_diagonal(model, (x, y), "exact"), "kind must be one of"),
        (lambda: fisher_diagonal(model, Stream(list)), "at least one sample"),
        (lambda: fisher_diagonal(nn.LazyLinear(3), (x, y)), "run the model once"),
        (lambda: fisher_diagonal(head().requires_grad_(False), (x, y)), "frozen=True"),
        (lambda: fisher_diagonal(Net(lambda m, x: m.h(x).detach(), h=head()), (x, y)), "detached"),
        (lambda: fisher_diagonal(head(), (x * 1e30, y)), "weight is NaN or too large"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert model.training


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["cnn", "depthwise", "transformer", "tied embedding", "lstm"])
def test_on_a_gpu(name):
    model, x, y = build(name)
    expected = by_definition(model, x, y)
    fisher = fisher_diagonal(model.cuda(), (x, y))
    assert_same({name: values.cpu() for name, values in fisher.items()}, expected)
