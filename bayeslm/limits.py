"""The stated limits on input. Anything past one is refused before memory is allocated for it."""

MAX_FORMULA_LENGTH = 100_000
"""Characters in a formula."""

MAX_EXPRESSION_LENGTH = 10_000
"""Characters in one expression, family or prior."""

MAX_NESTING = 32
"""Brackets open at once."""

MAX_OPERATION_DEPTH = 200
"""Operations applied one to the result of another within an expression."""

MAX_TERMS = 10_000
"""Terms in a formula once ``*``, ``/`` and ``^`` are expanded."""

MAX_INTERACTION_ORDER = 8
"""Variables in one interaction."""

MAX_COLUMNS = 6000
"""Columns of a design matrix, and combinations of levels in one interaction."""

MAX_DESIGN_CELLS = 500_000_000
"""Rows times columns of a design matrix: 4 GB."""

MAX_POLYNOMIAL_DEGREE = 25
"""The degree of ``poly()`` and ``bs()``."""

MAX_BASIS_SIZE = 500
"""Columns of one ``bs()``."""

MAX_MAGNITUDE = 1e60
"""The largest absolute value of a fitted column, and its reciprocal: fourth powers must stay within a float."""

MAX_TOTAL_WEIGHT = 2**53
"""The sum of the frequency weights: past it a float no longer counts exactly."""

MAX_VISITS = 50
"""Visits of ``us``, ``cs`` and ``toep``, and responses in ``cbind``."""

MAX_SERIES = 1000
"""Visits of ``ar1``, and rows of one subject under ``sp_exp``."""

MAX_ARMS = 20
"""Arms that each have their own residual covariance."""

MAX_GRID_ROWS = 200_000
"""Rows of the reference grid of marginal means."""

MAX_GRID_VALUES = 50
"""Distinct values of a numeric column that marginal means list without being told which."""

MAX_IMPUTED_CELLS = 100_000_000
"""Rows of a completed data set, times the number of data sets."""

MAX_DELTAS = 2500
"""Combinations of deltas in one tipping-point table."""
