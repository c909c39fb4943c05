"""The same models, fitted classically.

`solvers.solve` makes a `Problem` of the model and hands it to a solver in `likelihoods/` or `losses/`. Each returns
an `Optimum`, which `Estimate` presents with the intervals of `standard_errors.py`.
"""
