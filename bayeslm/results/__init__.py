"""Summaries and predictions from posterior draws."""
