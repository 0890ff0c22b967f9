"""The compiled loops that add up sparse rows by group.

Their results are CSR rows with sorted columns. An entry is a sum, a sum of squares and a count.
"""

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled

# The starts, the columns and the entries of CSR rows.
Compressed = tuple[Array, Array, Array]


@compiled
def add_by_group(
    rows: Compressed, members: Array, bounds: Array, scratch: Array, out: Compressed
) -> None:
    """Add the rows ``members[bounds[g] : bounds[g + 1]]`` of single numbers into row g of `out`.

    `scratch` has an entry of zeros for each column.
    """
    (starts, columns, values), (out_starts, out_columns, out_sums) = rows, out
    slot = 0
    for group in range(len(bounds) - 1):
        for member in range(bounds[group], bounds[group + 1]):
            for entry in range(starts[members[member]], starts[members[member] + 1]):
                column, value = columns[entry], values[entry]
                scratch[column, 0] += value
                scratch[column, 1] += value * value
                scratch[column, 2] += 1.0
        for column in range(len(scratch) if bounds[group] < bounds[group + 1] else 0):
            if scratch[column, 2]:
                out_columns[slot] = column
                for part in range(3):
                    out_sums[slot, part], scratch[column, part] = scratch[column, part], 0.0
                slot += 1
        out_starts[group + 1] = slot


@compiled
def add_pairs(first: Compressed, second: Compressed, n_columns: int, out: Compressed) -> None:
    """Add each row of `first` to the same row of `second`."""
    (a_starts, a_columns, a_sums), (b_starts, b_columns, b_sums) = first, second
    out_starts, out_columns, out_sums = out
    a = b = slot = 0
    for row in range(1, len(out_starts)):
        while a < a_starts[row] or b < b_starts[row]:
            a_column = a_columns[a] if a < a_starts[row] else n_columns
            b_column = b_columns[b] if b < b_starts[row] else n_columns
            takes_a, takes_b = a_column <= b_column, b_column <= a_column
            out_columns[slot] = a_column if takes_a else b_column
            for part in range(3):
                a_sum = a_sums[a, part] if takes_a else 0.0
                out_sums[slot, part] = a_sum + (b_sums[b, part] if takes_b else 0.0)
            a, b, slot = a + takes_a, b + takes_b, slot + 1
        out_starts[row] = slot
