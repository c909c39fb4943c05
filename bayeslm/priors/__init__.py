"""Priors: their text, their densities, and the parameters that carry them."""
