"""Links between a probability and the linear predictor."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise
from scipy import special


class _LogNormalCdf(ps.UnaryScalarOp):
    nfunc_spec = ("scipy.special.log_ndtr", 1, 1)
    name = "log_ndtr"
    resolve_dtypes = ps.Erf.resolve_dtypes

    def impl(self, x: float) -> float:
        return special.log_ndtr(x)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * ps.exp(-ps.sqr(inputs[0]) / 2 - np.log(2 * np.pi) / 2 - outputs[0])]


_log_normal_cdf = Elemwise(_LogNormalCdf())


class ProbabilityLink(ABC):
    """eta = g(p). g is the quantile function of a latent error whose variance is `variance`.

    `spread` is the change in eta that moves p about as far as one unit of log odds does.
    """

    spread: float
    variance: float

    @abstractmethod
    def __call__(self, p: TensorVariable) -> TensorVariable: ...

    @abstractmethod
    def inverse(self, eta: TensorVariable) -> TensorVariable: ...

    @abstractmethod
    def binomial(self, eta: TensorVariable, successes: TensorVariable, trials: Any) -> TensorVariable:
        """successes * log(p) + failures * log(1 - p), accurate where p rounds to 0 or 1."""

    @abstractmethod
    def information(self, eta: TensorVariable) -> TensorVariable:
        """The Fisher information of one trial, p'^2 / (p (1 - p))."""

    def bernoulli(self, eta: TensorVariable, y: TensorVariable) -> TensorVariable:
        return self.binomial(eta, y, 1.0)


class Logit(ProbabilityLink):
    spread, variance = 1.0, np.pi**2 / 3

    def __call__(self, p: TensorVariable) -> TensorVariable:
        return pt.log(p) - pt.log1p(-p)

    def inverse(self, eta: TensorVariable) -> TensorVariable:
        return pt.sigmoid(eta)

    def information(self, eta: TensorVariable) -> TensorVariable:
        return pt.sigmoid(eta) * pt.sigmoid(-eta)

    def binomial(self, eta: TensorVariable, successes: TensorVariable, trials: Any) -> TensorVariable:
        return successes * eta + -trials * pt.softplus(eta)

    def bernoulli(self, eta: TensorVariable, y: TensorVariable) -> TensorVariable:
        return y * eta - pt.softplus(eta)


class Probit(ProbabilityLink):
    spread, variance = 0.625, 1.0

    def __call__(self, p: TensorVariable) -> TensorVariable:
        return -np.sqrt(2) * pt.erfcinv(2 * p)

    def inverse(self, eta: TensorVariable) -> TensorVariable:
        return pt.erfc(-eta / np.sqrt(2)) / 2

    def information(self, eta: TensorVariable) -> TensorVariable:
        return pt.exp(-pt.square(eta) - np.log(2 * np.pi) - _log_normal_cdf(eta) - _log_normal_cdf(-eta))

    def binomial(self, eta: TensorVariable, successes: TensorVariable, trials: Any) -> TensorVariable:
        return successes * _log_normal_cdf(eta) + (trials - successes) * _log_normal_cdf(-eta)

    def bernoulli(self, eta: TensorVariable, y: TensorVariable) -> TensorVariable:
        return _log_normal_cdf((2 * y - 1) * eta)


class ComplementaryLogLog(ProbabilityLink):
    spread, variance = 0.75, np.pi**2 / 6

    def __call__(self, p: TensorVariable) -> TensorVariable:
        return pt.log(-pt.log1p(-p))

    def inverse(self, eta: TensorVariable) -> TensorVariable:
        return -pt.expm1(-pt.exp(eta))

    def information(self, eta: TensorVariable) -> TensorVariable:
        rate = pt.exp(pt.clip(eta, -300.0, 6.0))
        return pt.square(rate) / pt.expm1(rate)

    def binomial(self, eta: TensorVariable, successes: TensorVariable, trials: Any) -> TensorVariable:
        # Past these limits log(p) is eta or 0 to machine precision, and its derivatives would overflow.
        log_p = pt.log(-pt.expm1(-pt.exp(pt.clip(eta, -40.0, 5.0)))) + pt.minimum(eta + 40.0, 0.0)
        return successes * log_p - (trials - successes) * pt.exp(pt.minimum(eta, 300.0))


PROBABILITY_LINKS: dict[str, ProbabilityLink] = {"logit": Logit(), "probit": Probit(), "cloglog": ComplementaryLogLog()}
