"""The `ManifoldELM` estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from dmelm.engine.apply import apply_to_rows
from dmelm.engine.rows import as_blocks, as_rows, is_lazy
from dmelm.engine.subset import complete_rows
from dmelm.errors import EmbeddingWarning, InputError
from dmelm.estimators import base, parameters
from dmelm.estimators.base import Fitted
from dmelm.estimators.batches import new_batch, training_batch
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.clusters import Clusters
from dmelm.kernels.embedding.limits import MAX_LANDMARKS, MIN_LANDMARKS
from dmelm.model.earlier import EarlierMap, earlier_map
from dmelm.model.embedding import Manifold
from dmelm.model.preprocessing import Rules
from dmelm.stages.atlas import applying
from dmelm.stages.capacity import with_settled_capacity
from dmelm.stages.dataset import ArrayDataset, Dataset, as_dataset, is_table
from dmelm.stages.embedding.fit import fit_manifold
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.record import Search
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.stages.embedding.table_columns import table_columns
from dmelm.stages.preprocessing.matching import Substitutes
from dmelm.stages.usable import notify_left_out
from dmelm.storage.paths import PathLike
from dmelm.storage.work import WorkStore


@dataclass(repr=False, eq=False)
class ManifoldELM(ClassNamePrefixFeaturesOutMixin, base.Transformer, base.Estimator[Manifold]):
    """Find the few coordinates that rows vary in, and learn a map that places any row.

    A sheet is unrolled by local tangent space alignment of landmarks, and extreme learning machines
    learn the layout. Clusters are laid out by t-SNE. Where a sample shows too little, the landmarks
    come from every row. An ``EmbeddingWarning`` gives each reason to doubt the result.

    Parameters
    ----------
    n_components : int or "auto", default=2
        The number of coordinates, m. "auto" is the intrinsic dimension, or up to 2 more for a
        closed shape such as a ring.
    n_neighbors : int or "auto", default="auto"
        Neighbours in a landmark's patch. "auto" tries m + 2 to 4m + 10. For t-SNE it is the
        perplexity, and "auto" is 15, or 5 for curves.
    n_landmarks : int, "all" or "auto", default="auto"
        "auto" is as many as the data needs. "all" uses every row, with no sampling or projection.
    max_landmarks : int, default=250_000
        The most that "auto" may use. The model holds them, so this bounds its size.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine" only a row's direction counts.
    label_weight : float from 0 to 1, default=0
        How far the labels `y` guide the layout, which is then t-SNE. NaN, None, "" and -1 stand
        for no label. At 0, `y` is ignored.
    sample_size : int or "auto", default="auto"
        Rows drawn to choose the layout and the first landmarks. "auto" is 40,000.
    max_features : int or "auto", default="auto"
        The most columns that the principal axes are made from, which are the most variable ones.
        "auto" leaves columns out only from over 4,000 that are mostly zeros: it keeps 2,000 where
        those describe each row well, as genes do, and otherwise up to 30,000.
    n_principal : int or "auto", default="auto"
        The principal components that landmarks are found among, at most 500. "auto" is 50, or 4m
        if that is more, less a tail of noise for a sheet.
    layout : {"auto", "ltsa", "isomap", "tsne"}, default="auto"
        How the landmarks are laid out. "auto" is LTSA where that is near isometric, and otherwise
        the one that keeps neighbours best.
    metric_fit : bool, default=True
        Map the eigenvectors to coordinates in the data's own units. With False they have unit
        variance, as in the paper.
    n_members : int or "auto", default="auto"
        Networks in the ensemble. "auto" is 4.
    n_hidden : int or "auto", default="auto"
        Units in each. "auto" is 256, or 1,024 where 256 leave a visible error. With "auto",
        clusters and long sheets get a local unit on each landmark in place of the ensemble, which
        keeps more detail.
    manifold_penalty : float or "auto", default="auto"
        The weight of a network's bending within patches against its error. "auto" tries 0 to 10.
    standardize : bool or "auto", default="auto"
        True scales each column to unit variance first. "auto" leaves an array as it is, and gives
        each column of a mixed table one vote, whatever its unit.
    clusters : bool or "auto", default=False
        Find clusters at several levels, for `predict`. "auto" does so where the data is clustered.
    init : fitted ManifoldELM or None, default=None
        An earlier model of the same columns, or what `load` gives for its run. The new map starts
        from that one, and lies where it lay.
    dtype : {"auto", "float64", "float32"}, default="auto"
        The precision of the hidden tiles. "auto" is float64.
    store : path or None, default=None
        A folder in which finished stages and members are kept, and found by later fits.
    random_state : int, RandomState or None, default=None
        With one seed the result does not depend on chunking, workers or scheduler.

    Attributes
    ----------
    layout_, n_neighbors_, n_landmarks_, sample_size_, n_members_, n_hidden_, manifold_penalty_
        The settings that were chosen.
    n_components_, intrinsic_dimension_ : int
    max_features_, n_principal_ : int
        The columns that the principal axes were made from, and the components that were kept.
    n_clusters_ : tuple of int
        The number of clusters at each level, from coarse to fine.
    default_level_ : int
        The level that `predict` gives by default.
    inverse_error_ : float
        The RMS round-trip error of held-out rows, as a share of the data's RMS radius.
    distortion_ : float
        The RMS of ``stretch - 1`` over the landmarks' patches. Under 0.1 is near isometric.
    trustworthiness_ : float
        That of the fitted map, on up to 2,000 rows of the sample.
    weights_ : ndarray of shape (n_members_,)
        The members' weights. Those with none are dropped.
    landmarks_ : ndarray of shape (n_landmarks_, n_features_in_)
    landmark_embedding_ : ndarray of shape (n_landmarks_, n_components)

    Examples
    --------
    >>> from dmelm import ManifoldELM, datasets, metrics
    >>> X, _ = datasets.swiss_roll(5000, noise=0.1, random_state=0)
    >>> fresh, truth = datasets.swiss_roll(1000, noise=0.1, random_state=1)
    >>> model = ManifoldELM(random_state=0).fit(X)
    >>> bool(metrics.affine_r2(truth, model.transform(fresh)).min() > 0.99)
    True
    """

    n_components: int | str = 2
    _: KW_ONLY
    n_neighbors: int | str = "auto"
    n_landmarks: int | str = "auto"
    max_landmarks: int = 250_000
    metric: str = "euclidean"
    label_weight: float = 0.0
    sample_size: int | str = "auto"
    max_features: int | str = "auto"
    n_principal: int | str = "auto"
    layout: str = "auto"
    metric_fit: bool = True
    n_members: int | str = "auto"
    n_hidden: int | str = "auto"
    manifold_penalty: float | str = "auto"
    standardize: bool | str = "auto"
    clusters: bool | str = False
    init: Any = None
    dtype: Any = "auto"
    store: PathLike | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any = None, batch: Any = None) -> Self:
        """Learn the map.

        Parameters
        ----------
        X : NumPy, sparse, dask or zarr array, AnnData, or table
            A table may have labels, gaps, ids and dates, and is prepared as `dmelm embed` does it.
        y : array of shape (n_samples,), optional
            Labels that guide the layout, if `label_weight` is above 0.
        batch : array of shape (n_samples,) or str, optional
            Each row's batch, or the name of the column of `X` or of its ``obs`` that holds it.
            What sets the batches apart is then taken out.
        """
        spec, preprocessor = manifold_spec(self), None
        store = X.store if isinstance(X, Dataset) else WorkStore.open(self.store)
        batch, self._batch_column = training_batch(X, batch)
        if is_table(X):
            is_feature = self._batch_column in as_dataset(X).names
            preprocessor = Preprocessor(drop=[self._batch_column] if is_feature else None)
            X = preprocessor.set_output(transform="default").fit_transform(as_dataset(X))
        rows = as_rows(self._training_input(X), skipping=True, keep_sparse=True)
        rows = with_settled_capacity(rows, store)
        rules = X.rules if isinstance(X, ArrayDataset) else None
        spec = replace(spec, columns=table_columns(rules), init=self._earlier_map(X))
        labels = as_blocks(y, frame_dtype=None) if self.label_weight and y is not None else None
        self._state, self._search = fit_manifold(rows, spec, store, labels, batch=batch)
        if preprocessor:
            base.attach_preprocessor(self, preprocessor)
        if isinstance(X, Dataset):
            notify_left_out(complete_rows(rows, X.store)[2])
        for message in self._search.warnings:
            warnings.warn(message, EmbeddingWarning, stacklevel=2)
        return self

    def fit_transform(self, X: Any, y: Any = None, batch: Any = None) -> Any:
        """Learn the map, and return the coordinates of the same rows."""
        return self.fit(X, y, batch).transform(X, batch)

    def transform(self, X: Any, batch: Any = None) -> Any:
        """Return the coordinates of each row, in float64. A lazy input gives a lazy dask array.

        For a model that was fitted with batches, `batch` is as in `fit`, or one name for all rows.
        A new batch is moved onto the known ones, which stay where they are. By default the column
        of the fit's name is used, and without one all rows are one new batch.
        """
        return apply_to_rows(self._fitted.embedder, self._corrected(X, batch), keep_sparse=True)

    @available_if(lambda model: model.clusters is not False)
    def predict(self, X: Any, level: int | None = None, batch: Any = None) -> Any:
        """Return each row's cluster, numbered from 0 by size, or -1 for a row that is mostly gaps.

        `level` is a place in `n_clusters_`, and by default `default_level_`.
        """
        assign = applying.cluster_function(self._fitted, level)
        clusters = apply_to_rows(assign, self._corrected(X, batch), keep_sparse=True)
        return da.ma.filled(clusters, -1) if is_lazy(clusters) else np.ma.filled(clusters, -1)

    def kneighbors(self, X: Any, n_neighbors: int = 10, batch: Any = None) -> tuple[Any, Any]:
        """Return the distances to each row's nearest training rows, and those rows' positions.

        Both have the shape (n_samples, n_neighbors), nearest first. The search is among the
        training rows that the model keeps: for clustered data all of them, up to `max_landmarks`.
        """
        return applying.kneighbors(self._fitted, self._corrected(X, batch), n_neighbors)

    def inverse_transform(self, X: Any) -> Any:
        """Return the manifold's rows at these coordinates, to within about `inverse_error_`."""
        X = X if is_lazy(X) else check_array(X, ensure_all_finite=False)
        if X.ndim != 2 or X.shape[1] != self.n_components_:
            raise InputError(
                f"the coordinates have shape {X.shape}, but need {self.n_components_} columns"
            )
        return apply_to_rows(self._fitted.rows_at, X)

    def score_samples(self, X: Any, batch: Any = None) -> Any:
        """Return each row's trust: the share of training rows that fit their neighbourhoods worse.

        It is uniform on [0, 1] for rows like the training rows, and 0 for rows unlike any.
        """
        return apply_to_rows(self._fitted.trust, self._corrected(X, batch), keep_sparse=True)

    def _corrected(self, X: Any, batch: Any) -> Any:
        """Return the rows that the maps take: the features of `X`, less their batches' offsets."""
        features = self._new_input(X)
        return applying.corrected(self._fitted, features, new_batch(X, batch, self._batch_column))

    def _earlier_map(self, X: Any) -> EarlierMap | None:
        if self.init is None:
            return None
        first, last = _ends_of(self.init)
        earlier = base.model_columns(first)
        names = _feature_names(X.rules) if isinstance(X, ArrayDataset) else None
        earlier_names = _feature_names(earlier.rules) or earlier.labels or None
        labels = X.labels if isinstance(X, ArrayDataset) else self._labels()
        return earlier_map(base.fitted_record(last), earlier_names, names or labels or None)

    def __sklearn_clone__(self) -> Self:
        # A clone of `init` would have lost its fit.
        twin = super().__sklearn_clone__()
        twin.init = self.init
        return twin

    def _substitutes(self) -> Substitutes:
        manifold = self._fitted
        projection, landmarks = manifold.input_embedder.projection, manifold.landmarks
        variances = landmarks.var(axis=0, dtype=np.float64)
        if projection.axes is not None:
            variances = projection.in_all_columns(projection.axes**2 @ variances)
        means = projection.restore(np.zeros((1, projection.width)))[0]
        return Substitutes(means, variances / variances.sum(), projection.unit_rows)

    n_components_ = Fitted[int](lambda fit: fit.landmark_embedding.shape[1])
    intrinsic_dimension_ = Fitted[int](lambda fit: fit.summary.intrinsic_dimension)
    inverse_error_ = Fitted[float](lambda fit: fit.summary.inverse_error)
    layout_ = Fitted[str](lambda fit: fit.summary.layout)
    n_neighbors_ = Fitted[int](lambda fit: fit.summary.n_neighbors)
    n_landmarks_ = Fitted[int](lambda fit: len(fit.landmarks))
    sample_size_ = Fitted[int](lambda fit: fit.summary.sample_size)
    max_features_ = Fitted[int](lambda fit: fit.input_embedder.projection.n_chosen)
    n_principal_ = Fitted[int](lambda fit: fit.embedder.projection.width)
    n_members_ = Fitted[int](lambda fit: len(fit.summary.member_weights))
    n_hidden_ = Fitted[int](lambda fit: fit.embedder.map.width)
    manifold_penalty_ = Fitted[float](lambda fit: fit.summary.manifold_penalty)
    distortion_ = Fitted[float](lambda fit: fit.summary.distortion)
    trustworthiness_ = Fitted[float](lambda fit: fit.summary.trustworthiness)
    weights_ = Fitted[Array](lambda fit: np.array(fit.summary.member_weights))
    landmarks_ = Fitted[Array](lambda fit: fit.input_embedder.projection.restore(fit.landmarks))
    landmark_embedding_ = Fitted[Array](lambda fit: fit.landmark_embedding)
    n_clusters_ = Fitted[tuple[int, ...]](lambda fit: _clusters(fit).counts)
    default_level_ = Fitted[int](lambda fit: _clusters(fit).default_level)
    _n_features_out = n_components_


def search_record(model: ManifoldELM) -> Search | None:
    """Return the record of how `fit` found the model, or None for one that was loaded."""
    return getattr(model, "_search", None)


def manifold_spec(model: ManifoldELM) -> ManifoldSpec:
    """Return the checked parameters, as `fit_manifold` takes them."""
    layout = parameters.one_of("layout", model.layout, ("auto", *LAYOUTS))
    every_row, weight = model.n_landmarks == "all", model.label_weight
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) <= 1:
        raise InputError(f"label_weight={weight!r} must be a number from 0 to 1")
    max_landmarks = parameters.whole_number(
        "max_landmarks", model.max_landmarks, least=MIN_LANDMARKS
    )
    if max_landmarks > MAX_LANDMARKS:
        raise InputError(f"max_landmarks={max_landmarks:,} is past the limit of {MAX_LANDMARKS:,}")
    n_landmarks = "auto" if every_row else model.n_landmarks
    clusters = parameters.auto_or_flag("clusters", model.clusters)
    if model.init is not None:
        _ends_of(model.init)
    return ManifoldSpec(
        n_components=parameters.auto_or_whole("n_components", model.n_components, least=1),
        n_neighbors=parameters.auto_or_whole("n_neighbors", model.n_neighbors, least=1),
        n_landmarks=parameters.auto_or_whole("n_landmarks", n_landmarks, least=1),
        every_row=every_row,
        max_landmarks=max_landmarks,
        sample_size=parameters.auto_or_whole("sample_size", model.sample_size, least=1),
        max_features=parameters.auto_or_whole("max_features", model.max_features, least=1),
        n_principal=parameters.auto_or_whole("n_principal", model.n_principal, least=1),
        standardize=parameters.auto_or_flag("standardize", model.standardize),
        clusters="auto" if clusters is None else clusters,
        cosine=parameters.one_of("metric", model.metric, ("euclidean", "cosine")) == "cosine",
        layout=None if layout == "auto" else layout,
        metric_fit=parameters.flag("metric_fit", model.metric_fit),
        label_weight=float(weight),
        n_members=parameters.ensemble_size(model.n_members),
        n_hidden=parameters.hidden_units(model.n_hidden),
        manifold_penalty=parameters.auto_or_number("manifold_penalty", model.manifold_penalty),
        dtype=parameters.tile_precision(model.dtype),
        seed=parameters.resolve_seed(model.random_state),
    )


def _ends_of(init: Any) -> tuple[base.Estimator[Any], ManifoldELM]:
    """Return the step of an earlier model that reads the input, and the one that embeds."""
    first, last = (init[0], init[-1]) if isinstance(init, Pipeline) else (init, init)
    is_ours = isinstance(first, base.Estimator) and isinstance(last, ManifoldELM)
    if not (is_ours and last.__sklearn_is_fitted__()):
        raise InputError(
            f"init must be a fitted ManifoldELM, or what load gives for an embed run, not {init!r}"
        )
    return first, last


def _feature_names(rules: Rules | None) -> list[str] | None:
    return rules.feature_names if rules and rules.columns else None


def _clusters(manifold: Manifold) -> Clusters:
    if manifold.atlas is None or manifold.atlas.clusters is None:
        raise AttributeError("this model has no clusters; fit it with clusters=True")
    return manifold.atlas.clusters
