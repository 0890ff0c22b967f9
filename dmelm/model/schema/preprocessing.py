"""The stored records of a preprocessor."""

from dmelm.kernels.preprocessing.calendar import Calendar
from dmelm.kernels.preprocessing.dates import Dates
from dmelm.kernels.preprocessing.factors import Factor
from dmelm.kernels.preprocessing.imputer import Imputer
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.preprocessing.words import Words
from dmelm.model.layer_inputs import Codes, LayerInputs
from dmelm.model.preprocessing import Categories, Numbers, Rules

RECORDS: dict[str, tuple[type, str]] = {
    "preprocessor": (Rules, "n_inputs: int; places: int[_]; numbers: numbers list; "
        "categories: categories list; left_out: str list list; spelling: spelling; "
        "imputer: imputer | none; normalize: str | none; skips: bool; dates: dates list; "
        "means: target_means | none; layer_inputs: layer_inputs | none; profile: profile | none"),
    "layer_inputs": (LayerInputs, "has_gaps: bool[_]; codes: codes list; "
        "calendars: calendar list; words: words list"),
    "codes": (Codes, "name: str; labels: str list; has_gaps: bool; is_capped: bool"),
    "calendar": (Calendar, "name: str; parts: str list; has_gaps: bool"),
    "words": (Words, "name: str; vocabulary: str list; n_slots: int"),
    "dates": (Dates, "name: str; layout: str; origin: float; cycles: int list; has_trend: bool"),
    "target_means": (TargetMeans, "factors: factor list; terms: int list list; keys: int[n]; "
        "means: float[n, targets]; is_capped: bool"),
    "factor": (Factor, "name: str; dates: dates | none; grain: str; step: int; period: int; "
        "labels: str list | none; all_labels: str list | none"),
    "numbers": (Numbers, "name: str; width: int | none; gaps: float"),
    "categories": (Categories, "name: str; labels: str list"),
    "spelling": (Spelling, "missing: str list; decimal: str | none; gaps: str list"),
    "imputer": (Imputer, "mean: float[d]; scale: float[d]; low: float[d]; high: float[d]; "
        "loadings: float[d, factors]; noise: float"),
}  # fmt: skip
