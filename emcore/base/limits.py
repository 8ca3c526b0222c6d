"""The largest inputs that emseg accepts."""

MAX_COLUMNS = 2_000
"""The maximum number of columns in a table."""

MAX_FEATURES = 500
"""The maximum number of fitted columns."""

MAX_LEVELS = 1_000
"""The maximum number of distinct values in a column that is declared a category."""

MAX_K = 200
"""The maximum number of segments."""
