"""Every option, declared once. Flags, workflow keys and estimator parameters follow from it."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dmelm.errors import InputError
from dmelm.jobs.options import Option, assignments, literal, literals, option, sides
from dmelm.kernels.preprocessing.names import hint

JSON_HELP = "Print one JSON summary on standard output."
KEEP_HELP = "Carry a column to the output as it is."
TARGET_HELP = "A column, an array or a file. It may repeat."
BATCH_HELP = "The batches of the rows; by default the column that the embedding used."
WEIGHT_HELP = "Each row's weight, such as its exposure; 0 leaves a row out."
MODEL_HELP = "A run's folder, or a model.zarr."
# What `--set` can change in a `Regressor` or a `Classifier`.
TABLE_PARAMETERS = frozenset({"additive", "loss", "split", "class_weight", "random_state"})

Model = TypeVar("Model", bound="Settings")


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[tuple[str, ...], BeforeValidator(_several)]
Count = Annotated[int, Field(ge=0)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)
    panel: ClassVar[str | None] = None  # The heading of its flags in `--help`.

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Return the fields that are flags too."""
        extras: dict[str, Any] = {
            key: field.json_schema_extra for key, field in cls.model_fields.items()
        }
        return {name: extra["option"] for name, extra in extras.items() if extra}

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}; {hint(key, list(cls.model_fields))}")
        return given

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def given(self, *without: str) -> dict[str, Any]:
        """Return what differs from the defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={*without})


def checked(kind: type[Model], given: Any, source: str = "") -> Model:
    """Return the settings, or raise an error that names each wrong key by its place."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise InputError(source + "; ".join(text.removeprefix(": ") for text in problems)) from None


class Input(Settings):
    """A file, a folder or a glob, how to read it, and how to prepare it for a fit."""

    panel = "Input"
    path: str = option(
        ..., "An array or a table: a file, a folder, a glob or a URL.", "INPUT", positional=True
    )
    array: str | None = option(None, "Which array or worksheet holds the rows.", "NAME")
    feature_axes: Annotated[tuple[int | str, ...], BeforeValidator(_several)] = option(
        (), "A cube's axes that make up a row, such as -1.", "AXES", parse=literals
    )
    missing: Names = option((), "It stands for a gap. It may repeat.", "VALUE")
    separator: str | None = option(None, "A character, tab or space.", "CHAR")
    decimal: Literal[".", ","] | None = option(None, "The decimal mark.", "CHAR")
    header: bool | None = option(None, "Whether a table has one.")
    skip: Count | None = option(None, "Lines above the header.", "N")
    encoding: str | None = option(None, "That of a text table, such as cp1251.", "NAME")
    date_format: str | None = option(None, "How dates are written, such as %d/%m/%Y.", "PATTERN")
    columns: Names = option((), "Use only these columns.", "NAMES")
    drop: Names = option((), "Leave these columns out.", "NAMES")
    categorical: Names = option((), "Columns whose numbers are labels.", "NAMES", fit_only=True)
    normalize: Literal["l2", "log1p"] | None = option(
        None, "Remove each row's brightness.", "l2|log1p", fit_only=True
    )


def _as_table(given: Any) -> Any:
    return {"path": given} if isinstance(given, str) else given


InputOrPath = Annotated[Input, BeforeValidator(_as_table)]


class BaseStep(Settings):
    """A step. Its `input` is a TOML table, a path, or the name of an earlier step."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]*$")] | None = None
    input: InputOrPath | None = None


class WorkerSize(Settings):
    """The smallest worker's bytes of memory and its threads."""

    memory: Annotated[float, Field(gt=0)]
    threads: Annotated[int, Field(ge=1)] = 1


class FittingStep(BaseStep):
    """A step that fits an estimator, and writes a run's folder.

    With `planned_for`, the model is sized for such workers, and not for those at hand.
    """

    planned_for: WorkerSize | None = None
    out: str | None = option(
        None, "The run's folder. The same command again resumes.", "DIR", required=True
    )
    members: int | None = option(None, "Networks in the ensemble.", sets="n_members")
    seed: Count = option(0, "The same seed gives the same result.", sets="random_state")
    set: dict[str, Any] = option(
        {}, "Any parameter of the estimator.", "KEY=VALUE", parse=assignments
    )

    def parameters(self) -> dict[str, Any]:
        """Return the estimator's parameters that options give, `set` aside."""
        values = {flag.sets: getattr(self, name) for name, flag in self.options().items()}
        return {name: value for name, value in values.items() if name and value is not None}

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide the result, as `run.json` holds them."""
        cosmetic = (name for name, flag in self.options().items() if not flag.in_identity)
        return self.given("name", "input", "out", "command", "planned_for", *cosmetic)


class Embed(FittingStep):
    """Find coordinates for every row, a model that places new rows, and a report."""

    command: Literal["embed"]
    dim: int | str = option(2, "Coordinates to find.", "N|auto", sets="n_components", parse=literal)
    neighbors: int | None = option(None, "Neighbours in a patch.", sets="n_neighbors")
    landmarks: int | str | None = option(
        None, "Landmarks, or every row.", "N|all", sets="n_landmarks", parse=literal
    )
    layout: str | None = option(None, "auto, ltsa, isomap or tsne.", "NAME", sets="layout")
    metric: str | None = option(None, "euclidean or cosine.", "NAME", sets="metric")
    guide_by: str | None = option(
        None, "Labels that guide the layout; some may be missing.", "COLUMN"
    )
    standardize: bool | None = option(
        None, "Scale each column; by default only those of a mixed table.", sets="standardize"
    )
    batch: str | None = option(None, "Take out what sets these batches apart.", "COLUMN")
    clusters: bool | None = option(
        None, "Find clusters; by default only where the data is clustered.", sets="clusters"
    )
    init: str | None = option(None, "Start from this earlier run's map, and stay near it.", "RUN")
    color_by: str | None = option(
        None, "Colour the report by a column, an array or a file.", "NAME", in_identity=False
    )
    image_shape: tuple[int, ...] = option(
        (),
        "Rows are images: lay thumbnails over the report.",
        "H,W[,3]",
        in_identity=False,
        parse=sides,
    )
    keep: Names = option((), KEEP_HELP, "COLUMN")


class Fit(FittingStep):
    """Fit a regressor or a classifier, and report its held-out error."""

    command: Literal["fit"]
    target: Annotated[Names, Field(min_length=1)] = option(..., TARGET_HELP, "NAME")
    model: Literal["auto", "additive", "elm", "hfsr", "llm"] | None = option(
        None, "auto, the default; additive, which is small; or elm, hfsr or llm.", "NAME"
    )
    loss: Literal["auto", "squared", "poisson", "tweedie"] = option(
        "auto", "For a regression: auto, squared, poisson or tweedie.", "NAME"
    )
    weight: str | None = option(None, WEIGHT_HELP, "COLUMN")
    task: Literal["regression", "classification"] | None = option(
        None, "regression or classification; guessed if not given.", "NAME"
    )
    hidden: int | None = option(None, "Units in the last layer.", sets="n_hidden")
    split: str = option("random", "Which rows to hold out.", "time|time:COLUMN|group:COLUMN")

    @property
    def model_name(self) -> str:
        """The model that is named, or else the one that the other settings belong to."""
        is_network = self.hidden is not None or self.members is not None
        if is_network or not self.set.keys() <= TABLE_PARAMETERS:
            return self.model or "hfsr"
        return self.model or "auto"

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        if self.model == self.changed(model=None).model_name:
            del found["model"]
        return found


class Apply(BaseStep):
    """Apply a stored model to new rows."""

    command: Literal["apply"]
    model: str = option(..., MODEL_HELP, "DIR", positional=True)
    out: str | None = option(
        None, "A .zarr, .npy, .parquet, .csv, .nc or .h5ad.", "FILE", required=True
    )
    keep: Names = option((), KEEP_HELP, "COLUMN")
    trust: bool = option(False, "Add each row's trust, from 0 to 1.")
    batch: str | None = option(None, BATCH_HELP, "COLUMN")
    clusters: bool = option(False, "Add each row's cluster.")
    level: int | None = option(None, "The level of those clusters, from 0 for the coarsest.", "N")
    transfer: str | None = option(
        None, "Add transferred and confidence: a vote on this column of the run's input.", "COLUMN"
    )
    probabilities: bool = option(False, "Add a column probability_LABEL for each class.")
    threshold: str | None = option(
        None,
        "Predict a class from this probability up; P alone is for the second of two.",
        "P|CLASS=P",
    )
    explain: bool = option(False, "Add baseline, effect_COLUMN for each column, and interactions.")
    interval: Annotated[float, Field(gt=0, lt=1)] | None = option(
        None, "Add lower and upper, which hold the truth this often, such as 0.9.", "LEVEL"
    )


class Score(BaseStep):
    """Measure a stored model on the rows of a file."""

    command: Literal["score"]
    model: str = option(..., MODEL_HELP, "DIR", positional=True)
    target: Names = option((), TARGET_HELP, "NAME")
    weight: str | None = option(None, "Each row's weight; by default the fit's column.", "COLUMN")
    batch: str | None = option(None, BATCH_HELP, "COLUMN")


Step = Annotated[Embed | Fit | Apply | Score, Field(discriminator="command")]


class Slurm(Settings):
    """Batch jobs of one worker each. The scheduler listens on `interface`, and nowhere else."""

    interface: str
    memory: str
    cores: Annotated[int, Field(ge=1)] = 1
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    min_jobs: Annotated[int, Field(ge=1)] = 1
    max_jobs: Annotated[int, Field(ge=1)] = 1
    prologue: Names = ()
    directives: Names = ()


class Cluster(Settings):
    panel = "Cluster"
    workers: Count | None = option(
        None,
        "Local worker processes, or 0 for threads; one a core if the input is large.",
        "N",
    )
    memory_limit: str | None = option(None, "For each local worker, such as 1GB.", "SIZE")
    scheduler: str | None = option(None, "Join a running cluster.", "ADDRESS")
    scheduler_file: str | None = option(
        None, "Join the running cluster that wrote this file.", "FILE"
    )
    tls_ca: str | None = option(None, "The cluster's certificate authority.", "FILE")
    tls_cert: str | None = option(None, "This client's certificate.", "FILE")
    tls_key: str | None = option(None, "This client's private key.", "FILE")
    worker_wait: Annotated[float, Field(gt=0)] = option(
        120.0, "Give up after this long with no worker. A queued SLURM job may wait.", "SECONDS"
    )
    slurm: Slurm | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)

    @model_validator(mode="after")
    def _is_one_cluster(self) -> Self:
        is_sized = self.workers is not None or bool(self.memory_limit)
        n_certificates = sum(map(bool, (self.tls_ca, self.tls_cert, self.tls_key)))
        if self.scheduler and self.scheduler_file:
            raise ValueError("give --scheduler or --scheduler-file, not both")
        if self.is_remote and is_sized:
            raise ValueError("--workers and --memory-limit size a local cluster, not a running one")
        if self.slurm and (self.is_remote or is_sized):
            raise ValueError("a slurm section starts its own cluster; give no workers or scheduler")
        if self.slurm and self.slurm.min_jobs > self.slurm.max_jobs:
            raise ValueError("min_jobs is above max_jobs")
        if self.workers == 0 and self.memory_limit:
            raise ValueError("--memory-limit needs workers, and --workers 0 starts none")
        if n_certificates and (n_certificates < 3 or not self.is_remote):
            raise ValueError("--tls-ca, --tls-cert and --tls-key go together, with a scheduler")
        return self


class Workflow(Settings):
    """A workflow file. Each step writes in `out`, under its name."""

    out: str = "."
    input: InputOrPath | None = None
    steps: Annotated[tuple[Step, ...], Field(min_length=1)]
    cluster: Cluster = Field(default_factory=Cluster)


class Invocation(Settings):
    """The flags that say how to run a command, and are not keys of a workflow."""

    overwrite: bool = option(False, "Replace an earlier result.")
    dry_run: bool = option(False, "Check, print the memory plan, and stop.")
    as_json: bool = option(False, JSON_HELP)
    verbose: bool = option(False, "Say what was tried, what won and why, on standard error.")


class Run(Invocation):
    workflow: str = option(
        ..., "The input, the steps and the cluster.", "WORKFLOW.toml", positional=True
    )
