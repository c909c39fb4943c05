"""`Model.mle`, which imports the solvers only when it is called."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from bayeslm.factory.spec import Specified

if TYPE_CHECKING:
    from bayeslm.classical.estimate import Estimate


class ClassicalMethods(Specified):
    """The same models, fitted classically."""

    def mle(
        self,
        reml: bool = False,
        quadrature: int = 1,
        *,
        algorithm: str = "newton",
        penalty: str | None = None,
        strength: float | str | None = None,
        smoothing: float | str | Mapping[str, float] | None = None,
        robust: str | None = None,
        cost: float | None = None,
        folds: int = 10,
        seed: int = 0,
    ) -> "Estimate":
        """Maximise the likelihood, or minimise the loss, without the priors. A fixed value stays fixed.

        Parameters
        ----------
        reml : whether to maximise the restricted likelihood, which has the coefficients integrated out.
        quadrature : the nodes for a GLMM with one scalar group term; 1 is the Laplace approximation.
        algorithm : "newton", or "em" for a linear mixed model or an unstructured covariance.
        penalty : "ridge", "lasso" or "group_lasso", on every coefficient but the intercept.
        strength : the penalty's lambda; or "cv" (the default) or, for ridge, "reml" to choose it.
        smoothing : the lambda of every smooth, or of each by name; or "reml" or "cv" to choose them.
        robust : for Huber and Tukey, "mad" (the default), "joint" (Huber) or "mm" (Tukey).
        cost : for a hinge loss, C in |b|^2 / 2 + C * loss. The default is 1, and infinity leaves the loss alone.
        folds, seed : of cross-validation.
        """
        from bayeslm.classical.estimate import Estimate
        from bayeslm.classical.options import Options

        options = Options(reml, quadrature, algorithm, penalty, strength, smoothing, robust, cost, folds, seed)
        return Estimate(self.spec, self.table, options)
