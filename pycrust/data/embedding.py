"""Embed image files with a pretrained timm model."""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pycrust.data.pictures import file_scales, open_picture
from pycrust.data.samples import DEFAULT_MODEL, Array, Reading
from pycrust.data.scratch import gather
from pycrust.optional import require

if TYPE_CHECKING:
    from PIL.Image import Image

_WEIGHTS = "model.safetensors"
_LONGEST = 16  # times its breadth: of a longer strip, only the middle is resized


@dataclass(frozen=True)
class Embedder:
    """How to embed: `model` is a timm name, or a folder with config.json and model.safetensors.

    With neither `model` nor `size`, it is DEFAULT_MODEL, and callers may prefer the pixels.
    """

    model: str | None = None
    size: int | None = None  # the side of the model's input; None for the one it was trained on

    @property
    def asked_for(self) -> bool:
        return bool(self.model or self.size)

    def embed(self, paths: list[str] | Array, reading: Reading) -> tuple[Array, list[int]]:
        """Unit-length pooled features (m, d), and the positions of the m readable images.

        Images are resized and cropped as timm does for this model.
        `paths` may also be the images themselves, as uint8 (n, h, w, 1 or 3).
        """
        model = self.model or DEFAULT_MODEL
        torch = require("torch", "images")
        torch.set_num_threads(reading.threads)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        network = load_timm(model).eval().to(device, memory_format=torch.channels_last)
        timm = require("timm", "images")
        config = timm.data.resolve_model_data_config(network)
        if self.size:
            config["input_size"] = (config["input_size"][0], self.size, self.size)
        transform = timm.data.create_transform(**config, normalize=False)
        channels, *shape = config["input_size"]
        needed = math.ceil(max(shape) / config["crop_pct"])
        scales = file_scales(paths, reading) if isinstance(paths, list) else {}
        mean, std = (torch.tensor(config[key], device=device) * 255 for key in ("mean", "std"))
        step = 64 if device == "cuda" else 8  # small batches stay in a CPU's cache
        readable: list[int] = []

        def decode(path: str | Array) -> Array | None:
            from PIL.Image import fromarray

            try:
                if isinstance(path, str):
                    picture = open_picture(path, needed, scales)
                else:
                    picture = fromarray(np.broadcast_to(path, (*path.shape[:2], 3)))
                if config["crop_mode"] == "center":
                    picture = _shortened(picture)
                pixels: Array = transform(
                    picture.convert("L") if channels == 1 else picture
                ).numpy()
            except ValueError as error:
                reading.note(f"Left out {path}: {error}.")
                return None
            return pixels.transpose(1, 2, 0)

        def run(pixels: list[Array]) -> Array:
            batch = (torch.from_numpy(np.stack(pixels)).to(device) - mean) / std
            with torch.inference_mode():
                features = network(batch.permute(0, 3, 1, 2)).flatten(1)
            unit: Array = torch.nn.functional.normalize(features).cpu().numpy()
            return unit

        def blocks(pool: ThreadPoolExecutor) -> Iterator[Array]:
            ahead = pool.map(decode, paths[:step])
            for start in range(0, len(paths), step):
                found = {start + i: pixels for i, pixels in enumerate(ahead) if pixels is not None}
                ahead = pool.map(decode, paths[start + step : start + 2 * step])
                readable.extend(found)
                if found:
                    yield run(list(found.values()))
                reading.progress(min(start + step, len(paths)), len(paths))

        try:
            width = run([np.zeros((*shape, channels), np.uint8)]).shape[1]
        except (RuntimeError, AssertionError) as error:  # timm asserts a transformer's input size
            raise ValueError(f"{model} cannot take --image-size {shape[1]} ({error})") from error
        with ThreadPoolExecutor(reading.threads) as pool:
            flat = gather(blocks(pool), np.float32, 4 * width * len(paths), reading.memory_limit)
        if not readable:
            raise ValueError(f"none of the {len(paths):,} images can be read")
        return flat.reshape(-1, width), readable


def _shortened(picture: Image) -> Image:
    """timm resizes before it crops, which would take gigabytes for a strip one pixel high."""
    left, top = (max(0, side - _LONGEST * min(picture.size)) // 2 for side in picture.size)
    box = (left, top, picture.width - left, picture.height - top)
    return picture.crop(box) if left or top else picture


def load_timm(model: str) -> Any:
    timm = require("timm", "images")
    if Path(model).is_dir():
        if not all((Path(model) / name).is_file() for name in ("config.json", _WEIGHTS)):
            raise ValueError(f"--model {model}: the folder needs config.json and {_WEIGHTS}")
        return timm.create_model(f"local-dir:{model}", pretrained=True, num_classes=0)
    name = model.removeprefix("timm/")
    if name not in timm.list_pretrained() and name not in timm.list_models():
        raise ValueError(
            f"--model {model} is neither a folder nor a timm model such as {DEFAULT_MODEL}"
        )
    from huggingface_hub import hf_hub_download

    # Fetch the weights by name: left to itself, timm falls back on pickled checkpoints.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        source = timm.get_pretrained_cfg(name).hf_hub_id or f"timm/{name}"
        weights = hf_hub_download(source, _WEIGHTS)
    except Exception as error:  # the hub's client raises its HTTP library's errors
        raise OSError(
            f"cannot download the weights of {model} ({type(error).__name__}): check the "
            f"connection, or give --model a folder with its config.json and {_WEIGHTS}"
        ) from error
    return timm.create_model(
        name, pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": weights}
    )
