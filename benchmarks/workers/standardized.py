"""Centred and scaled predictors for the hand-written peers, and the way back to the data's units."""

import formulaic
import numpy as np
import pandas as pd


def column(expression: str, data: pd.DataFrame) -> np.ndarray:
    """The values of an expression such as `log(y)`, or a factor's codes."""
    if expression not in data:
        return formulaic.model_matrix(f"0 + I({expression})", data).to_numpy(float).ravel()
    values = data[expression]
    return values.cat.codes.to_numpy(int) if values.dtype == "category" else values.to_numpy(float)


def standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)


class Standardized:
    """The columns `X` of a formula's right side, without the intercept's. `decorrelate` rotates them by QR."""

    def __init__(self, terms: str, data: pd.DataFrame, decorrelate: bool = False) -> None:
        design = formulaic.model_matrix(terms, data).drop(columns="Intercept").astype(float)
        self.names, self._center = list(design.columns), design.mean().to_numpy()
        centred = design.to_numpy() - self._center
        R = np.linalg.qr(centred, mode="r") / np.sqrt(len(data)) if decorrelate else np.diag(centred.std(axis=0))
        self._to_data_units = np.linalg.inv(R)
        self.X = centred @ self._to_data_units

    def coefficients(self, slopes: np.ndarray, intercept: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Named (chain, draw) arrays in the data's units."""
        slopes = slopes @ self._to_data_units.T
        named = {name: slopes[..., index] for index, name in enumerate(self.names)}
        return named if intercept is None else {"Intercept": intercept - slopes @ self._center, **named}
