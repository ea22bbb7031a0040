"""Other libraries' ways from float32 rows to the indices of k of them, under Euclidean distance."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from pycrust.selection.run import usable_cores


def _distances(x: Any) -> Any:
    """Each library means something else by "euclidean", so all get the same matrix."""
    import torch

    x = torch.as_tensor(x)
    return torch.cdist(x, x)


def _similarities(x: Any) -> Any:
    distances = _distances(x)
    return distances.neg_().sub_(distances.min()).numpy()


def apricot(x: Any, k: int) -> Any:
    selector = import_module("apricot").FacilityLocationSelection
    return selector(k, metric="precomputed", optimizer="lazy").fit(_similarities(x)).ranking


def submodlib(x: Any, k: int) -> Any:
    function = import_module("submodlib").FacilityLocationFunction
    objective = function(len(x), "dense", separate_rep=False, sijs=_similarities(x))
    return [i for i, _ in objective.maximize(k, "LazyGreedy", show_progress=False)]


def faster_pam(x: Any, k: int) -> Any:
    solve = import_module("kmedoids").fasterpam
    return solve(_distances(x).numpy(), k, random_state=0, n_cpu=usable_cores()).medoids


def one_batch_pam(x: Any, k: int) -> Any:
    selector = import_module("onebatch").OneBatchPAM
    return selector(n_medoids=k, distance="euclidean", random_state=0).fit(x).medoid_indices_


def faiss_kmeans(x: Any, k: int) -> Any:
    """Ten steps of k-means, with the centres snapped to rows."""
    faiss = import_module("faiss")
    kmeans = faiss.Kmeans(x.shape[1], k, niter=10, min_points_per_centroid=1)
    kmeans.train(x)
    return faiss.knn(kmeans.centroids, x, 1)[1][:, 0]


class Peer(NamedTuple):
    pick: Callable[[Any, int], Any]
    modules: tuple[str, ...]
    peak_bytes: Callable[[int], float]  # for n rows, roughly


PEERS = {
    "apricot": Peer(apricot, ("torch", "apricot"), lambda n: 20 * n * n),
    "submodlib": Peer(submodlib, ("torch", "submodlib"), lambda n: 60 * n * n),
    "FasterPAM": Peer(faster_pam, ("torch", "kmedoids"), lambda n: 8 * n * n),
    "OneBatchPAM": Peer(one_batch_pam, ("onebatch",), lambda n: 2e4 * n),
    "FAISS k-means": Peer(faiss_kmeans, ("faiss",), lambda n: 0),
}
