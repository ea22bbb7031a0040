"""Train with Hugging Face's Trainer on half of a data set an epoch, with 40% wrong labels."""

import tempfile

import torch
from noisy_digits import noisy_digits
from transformers import TrainingArguments, ViTConfig, ViTForImageClassification

from pycrust.integrations.transformers import CoresetTrainer

torch.manual_seed(0)
x, y, x_test, y_test = map(torch.as_tensor, noisy_digits(0.4))
images, test_images = x.view(-1, 1, 8, 8), x_test.view(-1, 1, 8, 8)
dataset = [{"pixel_values": image, "label": label} for image, label in zip(images, y, strict=True)]
config = ViTConfig(
    image_size=8,
    patch_size=4,
    num_channels=1,
    hidden_size=48,
    intermediate_size=96,
    num_hidden_layers=1,
    num_labels=10,
    initializer_range=0.1,
)
model = ViTForImageClassification(config)

with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(
        folder, num_train_epochs=20, per_device_train_batch_size=32, learning_rate=3e-3
    )
    trainer = CoresetTrainer(model, args, train_dataset=dataset, k=0.5, sampling={"embedding": x})
    trainer.train()

accuracy = (model.cpu().eval()(test_images).logits.argmax(1) == y_test).float().mean().item()
print(f"accuracy {accuracy:.3f}")
