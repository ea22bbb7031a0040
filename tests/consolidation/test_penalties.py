"""EWC and synaptic intelligence against their formulas."""

import pytest
import torch
from fisher_cases import build, by_definition, inputs
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save
from torch import nn
from torch.nn import functional

from pycrust.consolidation import EWC, SynapticIntelligence, fisher_diagonal


def values(model):
    return {name: p.detach().clone() for name, p in model.named_parameters()}


def nudge(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))


def grow(model, rows=2):
    old = model[-1]
    model[-1] = nn.Linear(old.in_features, old.out_features + rows).double()
    with torch.no_grad():
        model[-1].weight[:-rows], model[-1].bias[:-rows] = old.weight, old.bias


def quadratic(model, weights, centre):
    return sum(
        (weights[name] * (p[: len(centre[name])] - centre[name]) ** 2).sum()
        for name, p in model.named_parameters()
    )


def padded(tensor, like):
    return torch.cat([tensor, torch.zeros_like(like[len(tensor) :])])


@settings(max_examples=25)
@given(st.sampled_from(["online", "replace", "per-task"]), st.lists(st.booleans(), max_size=3))
def test_ewc_follows_its_formula_while_the_head_grows(mode, growth):
    model, x, y = build("mlp", 4)
    ewc, tasks = EWC(model, 3.0, mode=mode, decay=0.5 if mode == "online" else 1), []
    assert ewc.penalty() == 0
    for grows in [False, *growth]:
        x, y = inputs((8,), 4, model[-1].out_features)
        ewc.consolidate((x, y))
        tasks.append((by_definition(model, x, y), values(model)))
        if grows:
            grow(model)
        nudge(model)
    last = tasks[-1][1]
    terms = {
        "replace": tasks[-1:],
        "per-task": tasks,
        "online": [
            ({name: 0.5**age * padded(f, last[name]) for name, f in fisher.items()}, last)
            for age, (fisher, _) in enumerate(reversed(tasks))
        ],
    }[mode]
    expected, actual = 1.5 * sum(quadratic(model, *term) for term in terms), ewc.penalty()
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, list(model.parameters())) for each in (actual, expected))
    )


@pytest.mark.parametrize("mode", ["online", "replace", "per-task"])
def test_the_default_strength_follows_the_fisher(mode):
    model, x, y = build("mlp")
    model.register_parameter("unused", nn.Parameter(torch.ones(1000).double()))
    ewc = EWC(model, mode=mode)
    assert ewc.penalty() == 0
    for tasks in (1, 2):
        ewc.consolidate((x, y))
        fisher = torch.cat([f.flatten() for f in by_definition(model[:], x, y).values()])
        mean = fisher[fisher > 0].mean().item() * (1 if mode == "replace" else tasks)
        assert ewc.strength == pytest.approx(0.1 / mean)


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_the_default_penalty_ignores_the_fishers_scale_and_limits_its_peaks(scale):
    """One input is 100 times the other 499, so its weights would have a stiffness of 48."""
    model, x = nn.Linear(500, 2, bias=False), torch.tensor([[100.0] + [1] * 499])
    nn.init.zeros_(model.weight)
    ewc = EWC(model)
    ewc.consolidate((x * scale, [0]))
    model.weight.data += 1
    ewc.penalty().backward()
    faint = 0.1 * 500 / (100**2 + 499)
    torch.testing.assert_close(model.weight.grad, torch.tensor([[10] + [faint] * 499] * 2))
    ewc.strength = ewc.strength  # a fixed strength is the plain formula
    assert ewc.penalty().item() == pytest.approx(0.1 * 1000 / 2, rel=1e-4)


def test_a_fisher_too_faint_to_invert_gives_a_finite_penalty():
    model = nn.Linear(2, 2, bias=False)
    ewc = EWC(model)
    ewc.consolidate((torch.full((1, 2), 1e-20), [0]))
    nudge(model)
    assert 0 < ewc.penalty() < 1


@pytest.mark.parametrize("saved", [None, 0, 7])
@pytest.mark.parametrize("given", [None, 3])
def test_a_state_brings_its_strength_unless_one_is_given(saved, given):
    model, x, y = build("mlp")
    first, second = EWC(model, saved), EWC(model, given)
    first.consolidate((x, y))
    second.load_state_dict(load(save(first.state_dict())))
    first.strength = saved if given is None else given
    for ewc in (first, second):
        ewc.consolidate((x, y))
    nudge(model)
    assert (second.strength, second.penalty()) == (first.strength, first.penalty())


def test_old_rows_stay_penalised_and_new_ones_are_free():
    model, x, y = build("mlp")
    ewc = EWC(model)
    ewc.consolidate((x, y))
    grow(model)
    nudge(model)
    ewc.penalty().backward()
    assert model[-1].bias.grad.ne(0).tolist() == [True, True, True, False, False]


def test_a_parameter_that_shrinks_or_goes_is_an_error():
    model, x, y = build("mlp")
    ewc = EWC(model)
    ewc.consolidate((x, y))
    model[-1] = nn.Linear(8, 2)
    with pytest.raises(ValueError, match=r"3.weight was \(3, 8\).* is \(2, 8\)"):
        ewc.penalty()
    del model[-1]
    with pytest.raises(ValueError, match=r"no parameter 3\.weight"):
        ewc.penalty()


def test_a_fisher_of_zero_is_reported():
    with pytest.warns(UserWarning, match="protects nothing"):
        EWC(nn.Linear(2, 2, bias=False)).consolidate((torch.zeros(3, 2), torch.zeros(3).long()))


def test_consolidating_without_autograd_or_with_bad_data_loses_nothing():
    model, x, y = build("mlp")
    ewc = EWC(model, mode="per-task")
    with torch.inference_mode():
        ewc.consolidate((x, y))
    nudge(model)
    before = ewc.penalty()
    before.backward()
    with pytest.raises(ValueError, match="labels"):
        ewc.consolidate((x, y + 5))
    assert ewc.penalty() == before > 0


def test_ewc_state_survives_a_file_and_refuses_damage():
    model, x, y = build("cnn")
    ewc, twin = EWC(model, mode="per-task"), EWC(model, mode="per-task")
    for _ in range(2):
        ewc.consolidate((x, y))
        nudge(model)
    state = load(save(ewc.state_dict()))
    twin.load_state_dict(state)
    name = "importance.head.bias"
    for damaged, message in [
        (state | {"version": torch.tensor(9)}, "version 9"),
        (state | {"strength": torch.tensor(-1.0)}, "strength must be finite"),
        (model.state_dict(), "must come from state_dict"),
        ({key: value for key, value in state.items() if key != name}, "head.bias do not match"),
        (state | {name: state[name] * torch.nan}, "head.bias has NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            twin.load_state_dict(damaged)
    assert twin.penalty() == ewc.penalty() > 0
    with pytest.raises(ValueError, match="no parameter"):
        EWC(nn.Linear(2, 2)).load_state_dict(state)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (EWC, {"strength": -1}),
        (EWC, {"strength": float("nan")}),
        (EWC, {"strength": "1"}),
        (EWC, {"mode": "separate"}),
        (EWC, {"decay": 2}),
        (EWC, {"decay": 0.5, "mode": "replace"}),
        (SynapticIntelligence, {"damping": 0}),
    ],
)
def test_bad_options_are_named(kind, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        kind(nn.Linear(2, 2), **options)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_ewc_under_a_private_optimiser():
    opacus = pytest.importorskip("opacus")
    model, x, y = build("called twice")
    wrapped = opacus.GradSampleModule(model)
    ewc = EWC(wrapped, 50)
    ewc.consolidate((x, y))
    nudge(model)
    optimiser = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(model.parameters(), 0),
        noise_multiplier=0,
        max_grad_norm=1e9,
        expected_batch_size=len(x),
    )
    optimiser.attach_step_hook(lambda _: torch.enable_grad()(ewc.penalty)().backward())
    functional.cross_entropy(wrapped(x), y).backward()
    optimiser.step()
    wrapped.disable_hooks()
    loss = functional.cross_entropy(model(x), y) + ewc.penalty()
    expected = torch.autograd.grad(loss, list(model.parameters()))
    torch.testing.assert_close([p.grad for p in model.parameters()], list(expected))


def test_synaptic_intelligence_follows_its_formula_across_growth_and_a_restart():
    model, x, y = build("called twice")
    si, importance, centre = SynapticIntelligence(model, 2.0), {}, None
    for _ in range(3):
        start = values(model)
        gain = {name: torch.zeros_like(value) for name, value in start.items()}
        optimiser = torch.optim.Adam(model.parameters(), 0.03)
        x, y = inputs((8,), classes=model[-1].out_features)
        for _ in range(4):
            loss, before = functional.cross_entropy(model(x), y), values(model)
            plain = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
            expected = 0 if centre is None else 2 * quadratic(model, importance, centre).item()
            assert si.penalty().item() == pytest.approx(expected)
            optimiser.zero_grad()
            (loss + si.penalty()).backward()
            si.before_step()
            optimiser.step()
            si.after_step()
            for (name, after), gradient in zip(values(model).items(), plain, strict=True):
                gain[name] -= gradient * (after - before[name])
            state, si = load(save(si.state_dict())), SynapticIntelligence(model, 2.0)
            si.load_state_dict(state)
        si.consolidate()
        centre = values(model)
        for name, value in centre.items():
            old = padded(importance.get(name, value[:0]), value)
            importance[name] = (old + gain[name] / ((value - start[name]) ** 2 + 0.1)).clamp(min=0)
        torch.testing.assert_close(si.importance, importance)
        grow(model)


def test_synaptic_intelligence_says_when_its_steps_are_missing():
    si = SynapticIntelligence(nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match="nothing to consolidate"):
        si.consolidate()
    with pytest.raises(RuntimeError, match="needs before_step"):
        si.after_step()


def test_consolidate_takes_the_kind_like_any_other_option_of_the_fisher():
    model, x = nn.Linear(3, 2), torch.eye(3)
    ewc = EWC(model)
    ewc.consolidate(x, kind="true")
    torch.testing.assert_close(ewc.fisher, fisher_diagonal(model, x, "true"))
