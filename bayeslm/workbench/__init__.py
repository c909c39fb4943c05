"""How far the priors matter."""
