"""Samplers, their checks, and the choice between them."""
