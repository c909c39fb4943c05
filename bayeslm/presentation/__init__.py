"""Plots, pages and reports."""
