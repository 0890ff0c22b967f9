"""The stored records of the training columns' profile."""

from dmelm.model.profile import ColumnProfile, Profile

RECORDS: dict[str, tuple[type, str]] = {
    "profile": (Profile, "n_rows: int; numbers: str list; n_filled: int[d]; "
        "edges: float[d, edges]; counts: int[d, edges]; others: column_profile list"),
    "column_profile": (ColumnProfile, "name: str; kind: str; n_filled: int; counts: int list; "
        "labels: str list; edges: float list; n_rare: int; n_unknown: int; is_closed: bool"),
}  # fmt: skip
