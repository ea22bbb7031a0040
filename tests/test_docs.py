"""The docs' Python examples run, and their links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from integrations.builds import has_build
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import pycrust

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}
MARKS = {
    "gpu.md": pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    "datasets.md": pytest.mark.skip(reason="needs the data sets; tests/data makes the same calls"),
    "integrations.md": pytest.mark.slow,
}


def obvious_names(page):
    """What an example may take for granted."""
    torch.manual_seed(0)
    x = torch.as_tensor(reference.blobs(1200, 6)).sigmoid()
    y = x[:, :3].argmax(1)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    dataset = TensorDataset(x, y)
    for name, values in {"features": x, "features0": x, "labels0": y}.items():
        np.save(name, values.numpy())
    names = {"np": np, "torch": torch, "F": nn.functional, "DataLoader": DataLoader}
    names |= {"pycrust": pycrust, "model": model, "backbone": model[:2], "path": "saved"}
    names |= {"features": x, "labels": y, "logits": model(x).detach(), "x": x[:64], "y": y[:64]}
    names |= {"dataset": dataset, "augmented": dataset, "pool": x, "answers": y}
    names["batches"] = names["experiences"] = [(x[:100], y[:100]), (x[100:200], y[100:200])]
    names["tasks"] = [Subset(dataset, range(64)), Subset(dataset, range(64, 128))]
    if page == "replay.md":
        names["batches"] = lambda n: torch.randperm(n).split(32)
    if page == "integrations.md":
        import lightning
        from integrations.lightning_training import DATA, Recorder
        from integrations.transformers_training import TOKENS, TrainingArguments, bert

        names |= {"lightning": lightning, "features": x.numpy()}
        names |= {"module": Recorder(), "dataset": DATA, "partial_labels": np.full(1200, np.nan)}
        names |= {"classifier": bert(), "args": TrainingArguments("out"), "tokenized": TOKENS}
    return names


@pytest.mark.parametrize("page", [pytest.param(p, marks=MARKS.get(p, ())) for p in EXAMPLES])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one_rank = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    for name, value in one_rank.items() if page == "distributed.md" else ():
        monkeypatch.setenv(name, value)
    names = obvious_names(page)
    before = dict(names)
    for block in EXAMPLES[page]:
        if "from avalanche" not in block or has_build("avalanche"):
            exec(compile(block, page, "exec"), names)
    assert names.keys() - before.keys() > {"__builtins__"}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], target
