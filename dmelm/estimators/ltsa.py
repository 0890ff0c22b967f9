"""The `LTSA` estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from dmelm.engine.rows import as_rows
from dmelm.errors import EmbeddingWarning
from dmelm.estimators.base import Estimator, Fitted, Transformer
from dmelm.estimators.parameters import flag, resolve_seed, whole_number
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.diagnostics import components_warning, exclusion_notes
from dmelm.model.embedding import LTSAResult
from dmelm.stages.embedding.ltsa import LTSASpec, fit_ltsa


@dataclass(repr=False, eq=False)
class LTSA(ClassNamePrefixFeaturesOutMixin, Transformer, Estimator[LTSAResult]):
    """Exact local tangent space alignment of every row (Zhang and Zha, 2004).

    It suits clean data. On noisy data more rows make it worse, since patches shrink below the
    noise, and it cannot place new rows: `ManifoldELM` mends both.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    n_neighbors : int, default=12
        A row's patch is itself and this many nearest rows. It must exceed `n_components`.
    balanced : bool, default=True
        Solve ``Phi v = lambda D v``, with D the number of patches that hold each row, so that a
        few rarely held rows cannot take an eigenvector. False is the paper's ``D = I``.
    random_state : int, RandomState or None, default=None
        Seeds the eigensolver's starting vector.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Zero mean, and unit variance within each piece.
    eigenvalues_, residuals_ : ndarray of shape (n_components,)
        Those of the largest piece. Residuals are relative to the matrix's norm.
    component_labels_ : ndarray of shape (n_samples,)
        The piece of the neighbour graph that each row is in, largest first. Outliers have -1,
        and take the coordinates of the nearest row that is not one.

    Examples
    --------
    >>> from dmelm import LTSA, datasets, metrics
    >>> X, truth = datasets.swiss_roll(3000, random_state=0)
    >>> bool(metrics.affine_r2(truth, LTSA(random_state=0).fit_transform(X)).min() > 0.999)
    True
    """

    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 12
    balanced: bool = True
    random_state: Any = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Embed the rows of `X`: a NumPy, dask or zarr array, or a dataframe."""
        spec = LTSASpec(
            whole_number("n_components", self.n_components, least=1),
            whole_number("n_neighbors", self.n_neighbors, least=1),
            flag("balanced", self.balanced),
            resolve_seed(self.random_state),
        )
        self._state = fit_ltsa(as_rows(self._training_input(X)), spec)
        labels = self._state.labels
        sizes = [f"{size:,}" for size in np.bincount(labels[labels != OUTLIER])]
        notes = exclusion_notes(self._state.n_copies, int(np.count_nonzero(labels == OUTLIER)))
        for note in [components_warning(sizes), *notes] if len(sizes) > 1 else notes:
            warnings.warn(note, EmbeddingWarning, stacklevel=2)
        return self

    def fit_transform(self, X: Any, y: object = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_

    embedding_ = Fitted[Array](lambda fit: fit.embedding)
    eigenvalues_ = Fitted[Array](lambda fit: fit.eigenvalues)
    residuals_ = Fitted[Array](lambda fit: fit.residuals)
    component_labels_ = Fitted[Array](lambda fit: fit.labels)
    _n_features_out = Fitted[int](lambda fit: fit.embedding.shape[1])
