"""Make small SAR data sets: arrays, raw Phoenix chips, and folders with masks."""

import hashlib

import numpy as np

NAMES = ("BMP2", "T62", "T72", "ZIL131")


def vehicles(count, side=32, seed=0):
    """`count` chips a class, with labels and masks: a bright block of the class's shape in
    speckle, under its shadow.
    """
    random = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(NAMES)), count)
    masks = np.zeros((len(y), side, side), np.uint8)
    for mask, label in zip(masks, y, strict=True):
        height, width = ((3, 12), (10, 3), (9, 9), (4, 4))[label]
        top, left = (side - np.array([height, width])) // 2 + random.integers(0, 2, 2)
        mask[top : top + height, left : left + width] = 1
        mask[top - 4 : top, left : left + width] = 2
    x = np.array([35, 190, 6])[masks] * random.gamma(6, 1 / 6, masks.shape)
    return x.clip(0, 255).astype(np.uint8), y, masks


def save_arrays(path, **changes):
    arrays = {"classes": np.array(NAMES)}
    for seed, (part, count) in enumerate((("train", 20), ("test", 6))):
        names = (f"{name}_{part}" for name in ("x", "y", "mask"))
        arrays |= zip(names, vehicles(count, seed=seed), strict=True)
    np.savez(path, **{k: v for k, v in (arrays | changes).items() if v is not None})


def save_chip(path, magnitude, target="t72_tank", depression=17, phase=None, **entries):
    phase = np.zeros_like(magnitude) if phase is None else phase
    payload = np.stack([magnitude, phase]).astype(">f4").tobytes()
    entries = {
        "native_header_length": 0,
        "Chip_MD5_CheckSum": hashlib.md5(payload).hexdigest(),
        "NumberOfColumns": magnitude.shape[1],
        "NumberOfRows": magnitude.shape[0],
        "TargetType": target,
        "DesiredDepression": depression,
    } | entries
    lines = "".join(f"{key}= {value}\n" for key, value in entries.items() if value is not None)
    header = f"\n[PhoenixHeaderVer01.04]\nPhoenixHeaderLength= #####\n{lines}[EndofPhoenixHeader]\n"
    header = header.replace("#####", f"{len(header):05}")
    native = bytes(entries["native_header_length"] or 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + native + payload)
    return path


def save_scene(path, magnitude, phase):
    """A full scene: a native header, 16-bit values, no checksum and no target."""
    entries = {"native_header_length": 512, "Chip_MD5_CheckSum": None}
    chip = save_chip(path, magnitude, None, **entries).read_bytes()
    payload = np.stack([magnitude, phase]).astype(">u2").tobytes()
    path.write_bytes(chip[: -2 * len(payload)] + payload)
    return path


def save_picture(path, pixels):
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")
    return path


def save_mask(path, mask):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, mask, "%d", ",")
    return path


def save_mstar(root, count=4):
    """Raw chips of two sizes in root/chips, as on the discs, and their masks in root/masks."""
    for depression in (17, 15):
        for side, labels in ((100, (0, 1)), (105, (2, 3))):
            for row, (x, y, mask) in enumerate(
                zip(*vehicles(count, side, depression), strict=True)
            ):
                if y in labels:
                    name = f"HB{depression}{row:03}.{y:03}"
                    folder = root / "chips" / f"{depression}_DEG" / "COL1" / NAMES[y]
                    save_chip(folder / name, x / 500, f"{NAMES[y].lower()}_tank", depression)
                    save_mask(root / "masks" / NAMES[y] / f"{name}.csv", mask)


def save_idx(folder, train=30, test=10, packed=False):
    """MNIST's four files; returns the training images and labels."""
    import gzip

    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("t10k", test), ("train", train)):
        y = (np.arange(count) % 10).astype(np.uint8)
        x = np.random.default_rng(count).integers(0, 40, (count, 28, 28), np.uint8)
        x[np.arange(count), 2 * y] = 255
        for kind, values in (("images-idx3", x), ("labels-idx1", y)):
            head = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
            data, name = head + values.tobytes(), f"{split}-{kind}-ubyte"
            (folder / (name + ".gz" * packed)).write_bytes(gzip.compress(data) if packed else data)
    return x, y
