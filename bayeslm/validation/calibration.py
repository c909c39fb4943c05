"""Simulation-based calibration."""

from bayeslm.factory.spec import Specified


class CalibrationMethods(Specified):
    """Simulation-based calibration."""
