"""A CoresetTrainer run that records what it trains on. As a script: FOLDER, under torchrun."""

import json
import sys
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments
from transformers.data.data_collator import default_data_collator

from pycrust.integrations.transformers import CoresetTrainer

# The first token is the row, and the others show the class. "text" is no input of the model.
TOKENS = [
    {"input_ids": [i, *[120 + i % 2] * 3], "label": i % 2 ^ (i % 7 == 0), "text": "unused"}
    for i in range(120)
]


class Recorder(CoresetTrainer):
    def training_step(self, model, inputs, *rest):
        self.batches.append(inputs["input_ids"][:, 0].tolist())
        return super().training_step(model, inputs, *rest)


def bert():
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return BertForSequenceClassification(BertConfig(vocab_size=122, hidden_size=8, **sizes))


def fit(folder, checkpoint=None, sampling=None, data=TOKENS, **options):
    defaults = {"num_train_epochs": 6, "per_device_train_batch_size": 8, "save_strategy": "no"}
    args = TrainingArguments(
        str(folder), use_cpu=True, learning_rate=0.01, disable_tqdm=True, **defaults | options
    )
    trainer = Recorder(bert(), args, default_data_collator, data, k=40, sampling=sampling)
    trainer.batches = []
    trainer.train(checkpoint and str(checkpoint))
    return trainer


if __name__ == "__main__":
    folder, options = Path(sys.argv[1]), {"per_device_train_batch_size": 4, "ddp_backend": "gloo"}
    whole = fit(folder, save_strategy="steps", save_steps=22, **options)
    rest = fit(folder, folder / "checkpoint-22", **options)
    facts = {"whole": whole.batches, "rest": rest.batches}
    (folder / f"{whole.args.process_index}.json").write_text(json.dumps(facts))
