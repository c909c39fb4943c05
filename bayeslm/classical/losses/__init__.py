"""The minimum of a loss, or of a likelihood with a penalty."""
