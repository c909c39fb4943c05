"""PyTensor graphs evaluated on NumPy for many draws at once, with no compilation."""
