"""Maximum likelihood and REML: a solver for each kind of model."""
