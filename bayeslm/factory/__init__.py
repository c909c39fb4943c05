"""From a formula and data to a specification, its PyMC model, and the density that is sampled."""
