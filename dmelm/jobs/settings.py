"""What a job is told, whether by flags or by a workflow file."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import hint

Model = TypeVar("Model", bound="Settings")


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[tuple[str, ...], BeforeValidator(_several)]
Count = Annotated[int, Field(ge=0)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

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
        """What differs from the defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={*without})


def checked(kind: type[Model], given: Any, source: str = "") -> Model:
    """The settings, or an error that names each wrong key by its place."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, own['loc']))}: {own['msg'].removeprefix('Value error, ')}"
            for own in error.errors()
        )
        raise InputError(source + "; ".join(own.removeprefix(": ") for own in problems)) from None


class Input(Settings):
    """A file, a folder or a glob, how to read it, and how to prepare it for a fit."""

    path: str
    array: str | None = None
    feature_axes: Annotated[tuple[int | str, ...], BeforeValidator(_several)] = ()
    missing: Names = ()
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip: Count | None = None
    columns: Names = ()
    drop: Names = ()
    categorical: Names = ()
    normalize: Literal["l2", "log1p"] | None = None


def _as_table(given: Any) -> Any:
    return {"path": given} if isinstance(given, str) else given


InputOrPath = Annotated[Input, BeforeValidator(_as_table)]


class BaseStep(Settings):
    """`input` is a table of its own, a path, or the name of an earlier step."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]*$")] | None = None
    input: InputOrPath | None = None


class Embed(BaseStep):
    command: Literal["embed"]
    out: str | None = None
    dim: int | str = 2
    neighbors: int | None = None
    landmarks: int | str | None = None
    layout: str | None = None
    members: int | None = None
    standardize: bool = False
    color_by: str | None = None
    image_shape: tuple[int, ...] = ()
    keep: Names = ()
    seed: Count = 0
    set: dict[str, Any] = Field(default_factory=dict)


class Fit(BaseStep):
    command: Literal["fit"]
    out: str | None = None
    target: Annotated[Names, Field(min_length=1)]
    model: Literal["elm", "hfsr", "llm"] = "hfsr"
    task: Literal["regression", "classification"] | None = None
    hidden: int | None = None
    members: int | None = None
    split: str = "random"
    seed: Count = 0
    set: dict[str, Any] = Field(default_factory=dict)


class Apply(BaseStep):
    command: Literal["apply"]
    model: str
    out: str | None = None
    keep: Names = ()
    trust: bool = False


class Score(BaseStep):
    command: Literal["score"]
    model: str
    target: Names = ()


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
    workers: Count | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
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
    """Each step writes in `out`, under its name."""

    out: str = "."
    input: InputOrPath | None = None
    steps: Annotated[tuple[Step, ...], Field(min_length=1)]
    cluster: Cluster = Field(default_factory=Cluster)
