"""Reference models, which read the label and the known columns from a decoded example.

They are fitted on real training inputs and share nothing with the VAE. Each column gets whichever of a few ridge and
kernel ridge regressions, over the views in `views.py`, reads it best on validation rows.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.latents.examples import Examples, score, varies
from cibp_jax.evaluation.latents.views import views_for

_COMPONENTS = 64

View = Callable[[np.ndarray], np.ndarray]


class _Reader(NamedTuple):
    view: str
    model: Any  # Fitted to the targets of all columns at once.


class _Target(NamedTuple):
    """Where a column lies among the regression's outputs."""

    outputs: slice
    mean: np.ndarray
    categorical: bool

    def read(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs[:, self.outputs] + self.mean
        return values.argmax(1) if self.categorical else values[:, 0]


@dataclasses.dataclass(frozen=True)
class ReferenceModels:
    """Call it with raw inputs for {column: its level index or amount}. Columns that never vary are left out."""

    views: dict[str, View]
    targets: dict[str, _Target]
    readers: dict[str, _Reader]

    def __call__(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        features = {view: self.views[view](inputs) for view in {reader.view for reader in self.readers.values()}}
        outputs = {reader: _predict(reader, features) for reader in set(self.readers.values())}
        return {name: self.targets[name].read(outputs[reader]) for name, reader in self.readers.items()}


def fit_references(train: Examples, val: Examples) -> ReferenceModels:
    variables = [variable for variable in train.variables if varies(variable)]
    if not variables:
        return ReferenceModels({}, {}, {})
    targets, matrix = _targets(variables)
    views, readers = {}, []
    for name, view in views_for(train.inputs.shape[1:]).items():
        if compressed := _compress(view, train.inputs):
            views[name], features = compressed
            readers += [_Reader(name, model.fit(features, matrix)) for model in _models()]
    readers.sort(key=lambda reader: isinstance(reader.model, KernelRidge))  # Among equals the simplest wins.
    features_by_view = {name: view(val.inputs) for name, view in views.items()}
    outputs = {reader: _predict(reader, features_by_view) for reader in readers}

    def best_reader(truth: Variable) -> _Reader:
        return max(readers, key=lambda reader: score(truth, targets[truth.name].read(outputs[reader])) or 0)

    readable = [truth for truth in val.variables if truth.name in targets and readers]
    return ReferenceModels(views, targets, {truth.name: best_reader(truth) for truth in readable})


def _models() -> Iterator[Any]:
    yield Ridge(alpha=1.0)
    # Lightly damped for crisp columns such as a digit, and heavily for noisy ones such as a diagnosis.
    for damping in (0.03, 1.0):
        yield KernelRidge(alpha=damping, kernel="rbf", gamma=0.5)


def _predict(reader: _Reader, features: dict[str, np.ndarray]) -> np.ndarray:
    return reader.model.predict(features[reader.view]).reshape(len(features[reader.view]), -1)


def _targets(variables: list[Variable]) -> tuple[dict[str, _Target], np.ndarray]:
    """Centred amounts and one-hot levels, side by side. A missing value counts as the mean."""
    targets, blocks, start = {}, [], 0
    for variable in variables:
        recorded = ~np.isnan(variable.values)
        block = variable.values[:, None]
        if variable.levels is not None:
            block = block == np.arange(len(variable.levels))
        mean = block[recorded].mean(0)
        blocks.append(np.where(recorded[:, None], block - mean, 0))
        targets[variable.name] = _Target(slice(start, start + len(mean)), mean, variable.categorical)
        start += len(mean)
    return targets, np.concatenate(blocks, axis=1, dtype=np.float32)


def _compress(view: View, inputs: np.ndarray) -> tuple[View, np.ndarray] | None:
    """The view cut to its leading principal components, with a total variance of 1; and the inputs seen through it."""
    features = view(inputs)
    mean, spread = features.mean(0), features.std(0)
    if not np.ptp(features, axis=0).any():
        return None
    # The columns of a table each have their own unit. Pixels and samples share one.
    weights = 1 / np.where(np.ptp(features, axis=0) > 0, spread, np.inf) if inputs.ndim == 2 else np.float32(1)
    features = (features - mean) * weights
    components = min(_COMPONENTS, *features.shape)
    axes = PCA(components, svd_solver="randomized", iterated_power=1, random_state=0).fit(features).components_
    projected = features @ axes.T
    size = np.sqrt(projected.var(0).sum())
    projection = (axes * weights / size).T.astype(np.float32)
    return lambda inputs: (view(inputs) - mean) @ projection, (projected / size).astype(np.float32)
