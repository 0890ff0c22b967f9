"""A single least learning machine: any stack of layers under one ridge readout."""

from dataclasses import dataclass, replace
from typing import Any, Self

from dmelm.engine.apply import apply_to_rows
from dmelm.errors import InputError
from dmelm.estimators import parameters
from dmelm.estimators.base import Fitted
from dmelm.estimators.predicting import Predicting, checked_targets
from dmelm.kernels.activations import ACTIVATIONS, KERNELS
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.prediction.tuning import StackSpec
from dmelm.kernels.ridge import ReadoutSpec
from dmelm.model.prediction import Stream
from dmelm.stages.prediction.online import expecting
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.stream import stream_of, take_in
from dmelm.stages.prediction.wide import narrow_batch

SHARED_DOCS = """
    alpha : float or "auto", default="auto"
        The ridge. "auto" is chosen by exact leave-one-out, or on a held-out fold of large data.
        With 0 the readout is ``pinv(H) @ Y``, by a QR factorisation.
    center : bool, default=True
        Centre H and the targets, which gives an unpenalised intercept.
    direct_links : bool or "auto", default="auto"
        Append the scaled inputs to H. "auto" does so for up to 1,024 columns.
    relevance : int or "auto", default="auto"
        The rounds of stretching the inputs along the fitted function's gradients. "auto" keeps up
        to 3 while they help if the scale is tuned, and is otherwise 0.
    split : {"random", "time"}, default="random"
        With "time", tuning holds out the last rows.
    class_weight : dict, "balanced" or None, default=None
        For classifiers only.
    dtype : {"auto", "float64", "float32"}, default="auto"
        The precision of the hidden tiles. "auto" is float64; float32 takes half the time.
    solver : {"auto", "exact"}, default="auto"
        "exact" forms the Gram matrix of all rows. Where it is cheaper, "auto" forms that of a
        sample and corrects it by the gradient, to within 0.5% of the squared error.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    layers_ : tuple of RandomLayer and KernelLayer
        The layers, with all that was "auto" filled in.
    n_hidden_, scale_, alpha_, direct_links_, relevance_
        The values that were chosen; the first two are the last layer's.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the change in the predictions when it is permuted.
"""


@dataclass(repr=False, eq=False, kw_only=True)
class SingleMachine(Predicting):
    alpha: float | str = AUTO
    center: bool = True
    direct_links: bool | str = AUTO
    relevance: int | str = AUTO
    split: str = "random"
    dtype: Any = AUTO
    solver: str = AUTO
    random_state: Any = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. The first call tunes and fixes the layers and the scaling.

        `classes` may list labels in advance, but a label that turns up later is added anyway.
        Only for wide, mostly zero rows must the first call know them all.
        """
        spec = replace(self._spec(), expects_more=True)
        if spec.class_weight == "balanced":
            raise InputError('partial_fit cannot know "balanced" class weights; give a dict')
        # Batches may lie anywhere, so no one of them can stand for the training rows.
        self._profile = None
        if self.__sklearn_is_fitted__():
            self._take_in(X, y, sample_weight, spec)
        else:
            self._fit(X, y, sample_weight, None, spec, classes)
            self._state = replace(self._state, stream=self._stream(spec))
        if classes is not None:
            self._state = expecting(self._state, classes)
        self.__dict__.pop("_last_fit", None)
        return self

    def _take_in(self, X: Any, y: Any, weights: Any, spec: PredictorSpec) -> None:
        stream, layer = self._stream(spec), self._wide_layer
        if layer is None:
            table = self._table(X, y, weights, None, reset=False)
        else:
            rows, y = self._matched_input(X), checked_targets(self, y)
            table = self._with_targets(X, rows, y, weights, None, keep_sparse=True)
            table, layer = narrow_batch(table, layer, spec, stream.n_rows)
        self._state, self._wide_layer = take_in(self._state, stream, table, spec), layer

    def hidden(self, X: Any) -> Any:
        """Return H, the features that the readout weighs, with the direct links last."""
        return apply_to_rows(self._fitted.hidden, self._new_input(X))

    def _layers(self) -> tuple[Layer, ...]:
        raise NotImplementedError

    def _spec(self) -> PredictorSpec:
        links = (
            None
            if self.direct_links == AUTO
            else parameters.flag("direct_links", self.direct_links)
        )
        relevance = int(self.relevance) if isinstance(self.relevance, bool) else self.relevance
        stack = StackSpec(
            tuple(map(_checked_layer, self._layers())),
            links,
            parameters.auto_or_whole("relevance", relevance, least=0),
        )
        if not stack.layers and links is False:
            raise InputError("with no layers and direct_links=False, nothing is left to fit")
        readout = ReadoutSpec(
            parameters.auto_or_number("alpha", self.alpha),
            parameters.flag("center", self.center),
            parameters.tile_precision(self.dtype),
        )
        by_time = parameters.one_of("split", self.split, ("random", "time")) == "time"
        class_weight = getattr(self, "class_weight", None)
        seed = parameters.resolve_seed(self.random_state)
        solver = parameters.one_of("solver", self.solver, (AUTO, "exact"))
        return PredictorSpec(stack, readout, by_time, class_weight, seed, solver=solver)

    def _stream(self, spec: PredictorSpec) -> Stream:
        stream = self._state.stream
        if stream is None and hasattr(self, "_last_fit"):
            stream = stream_of(self._last_fit, spec.readout)
        if stream is None:
            raise InputError(
                "this model was fitted by `fit` and has not kept its moments; "
                "start with partial_fit to be able to go on later"
            )
        return stream

    _design = Fitted[Design](lambda fit: fit.machines[0].design)
    layers_ = Fitted[tuple[Layer, ...]](lambda fit: fit.machines[0].design.layers)
    n_hidden_ = Fitted[int](lambda fit: fit.machines[0].design.stack.n_units)
    alpha_ = Fitted[float](lambda fit: fit.machines[0].alpha)
    direct_links_ = Fitted[bool](lambda fit: fit.machines[0].design.stack.direct_links)
    relevance_ = Fitted[int](lambda fit: fit.machines[0].design.rounds)

    @property
    def scale_(self) -> float | None:
        return float(self.layers_[-1].scale) if self.layers_ else None


def _checked_layer(layer: Any) -> Layer:
    """Return the layer with plain Python values, if they are valid."""
    if not isinstance(layer, RandomLayer | KernelLayer):
        raise InputError(f"layers must be RandomLayer and KernelLayer objects, not {layer!r}")
    n_hidden = parameters.auto_or_whole("n_hidden", layer.n_hidden, least=1) or AUTO
    scale = parameters.auto_or_number("scale", layer.scale)
    if scale == 0:
        raise InputError('scale=0 must be above 0, or "auto"')
    if isinstance(layer, KernelLayer):
        kernel = parameters.one_of("kernel", layer.kernel, (AUTO, *KERNELS))
        return KernelLayer(n_hidden, kernel, scale or AUTO)
    activation = parameters.one_of("activation", layer.activation, (AUTO, *ACTIVATIONS))
    weights = parameters.one_of("weights", layer.weights, (AUTO, "random", "pairs"))
    return RandomLayer(n_hidden, activation, scale or AUTO, weights)
