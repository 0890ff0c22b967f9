"""The compiled loop that adds up sparse rows by group."""

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled


@compiled
def add_rows(
    starts: Array,
    columns: Array,
    values: Array,
    members: Array,
    bounds: Array,
    slots: Array,
    out_starts: Array,
    out_columns: Array,
    out_sums: Array,
) -> None:
    """Add the CSR rows ``members[bounds[g] : bounds[g + 1]]`` into row g of the CSR output.

    An entry of `out_sums` is a sum, a sum of squares and a count. One of `values` is such a triple,
    or a single number. `slots` has -1 for each column, and is overwritten.
    """
    n_entries, is_single = 0, values.shape[1] == 1
    for group in range(len(bounds) - 1):
        first = n_entries
        for member in range(bounds[group], bounds[group + 1]):
            row = members[member]
            for entry in range(starts[row], starts[row + 1]):
                column, value = columns[entry], values[entry, 0]
                slot = slots[column]
                if slot < first:
                    slot = slots[column] = n_entries
                    n_entries += 1
                    out_columns[slot] = column
                    out_sums[slot, 0] = out_sums[slot, 1] = out_sums[slot, 2] = 0.0
                out_sums[slot, 0] += value
                out_sums[slot, 1] += value * value if is_single else values[entry, 1]
                out_sums[slot, 2] += 1.0 if is_single else values[entry, 2]
        out_starts[group + 1] = n_entries
