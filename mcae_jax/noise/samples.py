"""How many rows or cells a statistic looks at. Of n rows, a variance is known to √(2 / n)."""

# They fix a column's variance to 9%, 4% and 2%.
SMALL_SAMPLE, SAMPLE, LARGE_SAMPLE = 256, 1000, 4000
