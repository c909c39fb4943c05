"""Cross-validation and calibration."""

from bayeslm.results.estimates import Estimates


class ValidationMethods(Estimates):
    """Cross-validation and calibration."""
