"""The native engine. csrc/include/pycrust documents each operation."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

type _Ints = NDArray[np.int64]
type _Codes = NDArray[np.int32]
type _Floats = NDArray[np.float32]
type _Doubles = NDArray[np.float64]
type _Lists = tuple[_Ints, _Ints]
type _Poll = Callable[[int], None] | None

with_cuda: bool
EMBEDDING_EXTRAS: int

class MemoryShortage(MemoryError): ...

class Dtype:
    __members__: ClassVar[dict[str, Dtype]]

class Metric:
    __members__: ClassVar[dict[str, Metric]]

class Matrix:
    def __init__(
        self, owner: Any, data: int, dtype: Dtype, rows: int, cols: int, down: int, across: int, /
    ) -> None: ...

class Space:
    def __init__(
        self,
        features: Matrix,
        residuals: Matrix | None,
        bias: bool,
        metric: Metric,
        index: _Ints | None,
        feature_gain: float,
        residual_gain: float,
    ) -> None: ...
    @property
    def distance_gain(self) -> float: ...

class Engine:
    def inspect(self, matrix: Matrix, memory: int, poll: _Poll, /) -> tuple[float, float, int]: ...
    def residuals(
        self, logits: Matrix, labels: _Ints, out: int, memory: int, poll: _Poll, /
    ) -> None: ...
    def cover(
        self,
        space: Space,
        candidates: _Lists,
        samples: _Lists,
        first_block: _Ints,
        budgets: _Ints,
        weights: _Floats | None,
        distances: _Floats,
        owners: _Ints,
        memory: int,
        poll: _Poll,
    ) -> _Ints: ...
    def sums(
        self,
        space: Space,
        candidates: _Lists,
        samples: _Lists,
        weights: _Floats | None,
        ranks: _Ints,
        memory: int,
        poll: _Poll,
        /,
    ) -> _Doubles: ...
    def within(
        self,
        space: Space,
        candidates: _Lists,
        samples: _Lists,
        radii: _Floats,
        memory: int,
        poll: _Poll,
        /,
    ) -> tuple[_Ints, NDArray[np.int32], _Floats]: ...
    def nearest(
        self,
        space: Space,
        candidates: _Lists,
        samples: _Lists,
        count: int,
        skip_self: bool,
        memory: int,
        poll: _Poll,
        /,
    ) -> tuple[_Ints, _Floats]: ...

class Gpu:
    def __init__(self, device: int, stream: int, allocate: Callable[[int], Any], /) -> None: ...

def cuda_engine(gpu: Gpu, /) -> Engine: ...
def cuda_dense(gpu: Gpu, features: Matrix, residuals: Matrix, bias: bool, out: int, /) -> None: ...
def cpu_engine(threads: int, isa: str, /) -> Engine: ...
def instruction_sets() -> list[str]: ...
def swap_picks(
    engine: Engine,
    space: Space,
    candidates: _Lists,
    samples: _Lists,
    radii: _Floats,
    weights: _Floats | None,
    first_candidate: _Ints,
    places: _Lists,
    threads: int,
    memory: int,
    poll: _Poll,
    /,
) -> _Ints: ...
def invert(keys: _Ints, count: int, width: int, /) -> _Lists: ...
def smallest(lists: _Lists, values: _Doubles, counts: _Ints, threads: int, /) -> _Lists: ...
def embedding_width(rows: int, cols: int, /) -> int: ...
def embedding_scratch(rows: int, cols: int, threads: int, /) -> int: ...
def embed(
    space: Space, codes: _Ints, threads: int, isa: str, memory: int, poll: _Poll, /
) -> _Floats: ...
def find_copies(
    neighbours: _Ints, distances: _Floats, embedding: _Floats | None, codes: _Ints, /
) -> tuple[_Ints, _Ints]: ...
def judge(
    codes: _Ints,
    neighbours: _Ints,
    distances: _Floats,
    embedding: _Floats | None,
    logits: _Floats | None,
    held_out: bool,
    shaped: Space | None,
    believed: NDArray[np.bool_] | None,
    curated: bool,
    threads: int,
    isa: str,
    memory: int,
    poll: _Poll,
    /,
) -> tuple[_Doubles, _Ints, _Doubles, _Ints, float, float, float]: ...
def weigh(
    space: Space, picks: _Ints, owners: _Ints, distances: _Floats, weights: _Doubles | None, /
) -> tuple[_Doubles, float]: ...
def pool(
    centres: _Floats,
    delegates: _Floats,
    shares: _Doubles,
    ids: _Ints,
    members: _Lists,
    threads: int,
    /,
) -> tuple[_Floats, _Doubles, _Ints]: ...
def gain(magnitude: float, /) -> float: ...
def apportion(k: int, sizes: _Ints, /) -> _Ints: ...
def split_rows(
    data: bytes, separator: str, decimal: str, roles: bytes, /
) -> tuple[_Floats, list[str], _Codes, _Codes, _Codes, int, int] | None: ...
