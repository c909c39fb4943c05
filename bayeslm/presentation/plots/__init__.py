"""The plots of a fit. `presentation/catalogue.py` names them."""
