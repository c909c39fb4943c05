"""The parts of the hand-written NumPyro models. They work on a standardized response and standardized predictors.

Each part prepares its data in NumPy, and returns the function that runs inside the model. A site whose name starts
with `_` is not a top-level parameter, so its ESS does not count.
"""
