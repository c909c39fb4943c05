"""Results of robust, quantile and SVM fits."""

from bayeslm.results.estimates import Estimates


class LossMethods(Estimates):
    """Results of robust, quantile and SVM fits."""
