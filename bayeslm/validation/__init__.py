"""Cross-validation and calibration."""
