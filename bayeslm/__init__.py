"""Bayesian regression from one formula, on PyMC and ArviZ."""
