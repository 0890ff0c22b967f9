"""The mathematics of drift: counts that summarise a column, and tests of whether they changed."""
