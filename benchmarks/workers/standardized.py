"""Centred and scaled predictors for the hand-written peers, and the way back to the data's units."""

import formulaic
import numpy as np
import pandas as pd


class Standardized:
    """The response `y` and the standardized predictors `X` of a formula, without the intercept's column."""

    def __init__(self, formula: str, data: pd.DataFrame) -> None:
        response, design = formulaic.model_matrix(formula, data)
        design = design.drop(columns="Intercept").astype(float)
        self.names = list(design.columns)
        self._center, self._scale = design.mean().to_numpy(), design.std().to_numpy()
        self.y = response.to_numpy().ravel()
        self.X = (design.to_numpy() - self._center) / self._scale

    def coefficients(self, slopes: np.ndarray, intercept: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Named (chain, draw) arrays in the data's units."""
        slopes = slopes / self._scale
        named = {name: slopes[..., index] for index, name in enumerate(self.names)}
        return named if intercept is None else {"Intercept": intercept - slopes @ self._center, **named}
