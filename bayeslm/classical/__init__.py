"""The same models, fitted classically."""
