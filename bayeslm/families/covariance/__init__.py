"""Gaussian responses whose residuals are correlated within a subject: repeated measures and `cbind`."""
