"""The coordinates in which variances and other parameters are searched for."""
