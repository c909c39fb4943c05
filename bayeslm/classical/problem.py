"""A model without its priors, in the coordinates in which it is maximised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from bayeslm.errors import BayesLMError
from bayeslm.expressions import listed
from bayeslm.factory.identifiability import dependent_columns
from bayeslm.factory.spec import Spec, specify
from bayeslm.families.base import Likelihood
from bayeslm.numerics.matrices import Matrix, compact, dense, gram, triangle
from bayeslm.priors.prior import Prior
from bayeslm.terms.base import Latent
from bayeslm.terms.groups import GroupTerm
from bayeslm.terms.smooths.process import MOST_EXACT

# Below this many multiplications a dense cross-product costs less than setting up a sparse one.
SMALL_PRODUCT = 2 * 10**6
# The most weights that are factorised as one dense matrix.
MOST_DENSE = 5000


class NoEstimateError(BayesLMError):
    """The objective has no optimum, or no single one."""

    @classmethod
    def because(cls, cause: str, remedy: str = "") -> Self:
        way_out = f"{remedy}, or use" if remedy else "Use"
        return cls(f"No classical estimate exists: {cause}. {way_out} model.fit(), whose priors give an answer.")


def without_priors(spec: Spec) -> Spec:
    """The model with default priors, which no estimate reads. A value that the user fixed stays fixed."""
    if spec.likelihood.is_constant:
        raise NoEstimateError.because(f"the response {spec.formula.response.text!r} is constant")
    groups = [term for term in spec.terms if isinstance(term, GroupTerm)]
    if all(prior.name == "Fixed" for prior in spec.book.given.values()) and not any(term.centered for term in groups):
        return spec
    shrinkage = {name for latent, _ in spec.coefficients.latents for each in latent.parameters for name in each.names}
    kept = {
        name: prior for name, prior in spec.book.in_force.items() if prior.name == "Fixed" and name not in shrinkage
    }
    for term in groups:
        if term.centered and term.sd.priors[0].name == "Fixed":
            raise BayesLMError(f"A classical fit cannot fix {term.sd.names[0]}. Centre the columns of {term.text}.")
        if term.correlation:  # with a stated prior, its parameters are those that are reported
            kept[f"cor({','.join(term.names)}|{term.spec.name})"] = Prior("LKJ", 2)
    return specify(spec.formula, spec.frame, spec.family, kept, spec.weights, spec.kernels)


@dataclass(frozen=True, eq=False)
class Problem:
    """eta = offset + design @ w + the latent terms.

    `shift + to_reported @ w` holds the reported coefficients, then the weights of the terms that have no penalty,
    such as a spline's straight part. `log_volume` is the log determinant of that map, which REML needs.
    """

    spec: Spec
    offset: np.ndarray
    design: np.ndarray
    to_reported: np.ndarray
    shift: np.ndarray
    positions: np.ndarray  # of the columns, among the rows of `to_reported`
    latents: Sequence[Latent]
    log_volume: float = 0.0

    @classmethod
    def of(cls, spec: Spec) -> Self:
        """With w as the stated coefficients, less those that the user fixed."""
        coefficients, plain = spec.coefficients, [dense(term.basis) for term in spec.terms if not term.penalised]
        design = np.hstack([coefficients.basis, *plain]) if plain else coefficients.basis
        known, fixed = np.zeros(design.shape[1]), [i for i, p in enumerate(coefficients.priors) if p.name == "Fixed"]
        known[fixed] = [coefficients.priors[position]["value"] for position in fixed]
        free, offset = np.setdiff1d(np.arange(len(known)), fixed), spec.offset
        if fixed:
            design, offset = design[:, free], offset + design @ known
        reported = np.eye(len(known))
        reported[: len(coefficients.names), : len(coefficients.names)] = coefficients.to_reported
        latents = [term for term in spec.terms if term.penalised]
        for term in (term for term in latents if term.width > MOST_EXACT):
            raise BayesLMError(
                f"{term.describe()[0]} has {term.width:,} correlated weights, but a classical fit takes up to "
                f"{MOST_EXACT:,}. Give the process a basis, as with k=300, or use model.fit()."
            )
        return cls(spec, offset, design, reported[:, free], reported @ known, free, latents)

    @property
    def names(self) -> list[str]:
        """One for each row of `to_reported`."""
        plain = [term.describe()[0] for term in self.spec.terms if not term.penalised for _ in range(term.size)]
        return [*self.spec.coefficients.names, *plain]

    def values(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The coefficients and the unpenalised terms' weights as draws, from rows of w."""
        first, reported = len(self.spec.coefficients.names), self.shift + weights @ self.to_reported.T
        values = {"coef": reported[:, :first]}
        for term in (term for term in self.spec.terms if not term.penalised):
            values[term.key] = reported[:, first : first + term.size].reshape(len(weights), term.width, term.levels)
            first += term.size
        return values

    @property
    def likelihood(self) -> Likelihood:
        return self.spec.likelihood

    @property
    def size(self) -> int:
        return self.design.shape[1]

    @property
    def counts(self) -> np.ndarray:
        """The frequency weight of each element of eta."""
        weights, count = self.spec.frame.weights, len(self.likelihood.predictors)
        return weights if count == 1 else np.tile(weights, count)

    @property
    def groups(self) -> list[GroupTerm]:
        return [latent for latent in self.latents if isinstance(latent, GroupTerm)]

    @property
    def smooths(self) -> list[Latent]:
        return [latent for latent in self.latents if not isinstance(latent, GroupTerm)]

    @property
    def shrunk(self) -> np.ndarray:
        """For each column, before whitening, whether a penalty applies: it is no intercept or smooth."""
        coefficients = self.spec.coefficients
        stated = self.positions < len(coefficients.names)
        return stated & ~(coefficients.has_intercept & (self.positions % max(coefficients.width, 1) == 0))

    def keeping(self, chosen: np.ndarray) -> Self:
        """The problem with only these columns of the design."""
        design, reported = self.design[:, chosen], self.to_reported[:, chosen]
        return replace(self, design=design, to_reported=reported, positions=self.positions[chosen])

    def whitened(self) -> Self:
        """The problem with orthonormal columns. Raises if they are collinear."""
        if not self.size:
            return self
        counts = self.counts / self.spec.nobs
        products = np.asarray(gram(self.design, self.design, counts))
        lengths = np.sqrt(np.maximum(products.diagonal(), 1e-300))
        if np.linalg.eigvalsh(products / np.outer(lengths, lengths))[0] > 1e-6:
            upper = np.linalg.cholesky(products).T
        else:  # cross-products would lose too many digits
            if len(involved := dependent_columns(self.design)):
                names = listed([self.names[i] for i in self.positions[involved]])
                cause = f"{names} is constant" if len(involved) == 1 else f"the columns {names} are collinear"
                raise NoEstimateError.because(cause, "Remove a term, or add penalty='ridge'")
            upper = triangle(np.sqrt(counts)[:, None] * self.design)
            upper *= np.sign(upper.diagonal())[:, None]
        rotation = solve_triangular(upper, np.eye(self.size))
        volume = np.log(np.abs(rotation.diagonal())).sum()
        design = (rotation.T @ self.design.T).T  # stored by column, which weighted products read faster
        return replace(self, design=design, to_reported=self.to_reported @ rotation, log_volume=volume)

    @property
    def centers(self) -> np.ndarray:
        """What the design must add to the offset for eta to lie at the centre of its scale."""
        centers = np.repeat([scale.center for scale in self.likelihood.scales], len(self.spec.frame))
        return centers + self.spec.offset - self.offset

    def start(self) -> np.ndarray:
        """The w of a whitened problem that comes nearest to `centers`."""
        return self.design.T @ (self.counts * self.centers) / self.spec.nobs

    def moved_by(self, direction: np.ndarray) -> str:
        """The names of the coefficients that change along a direction of w."""
        plain = Problem.of(self.spec)
        sizes = np.abs(self.to_reported @ direction)[plain.positions] * np.ptp(plain.design, axis=0)
        chosen = plain.positions[sizes >= 1e-3 * sizes.max()]
        return listed([*dict.fromkeys(self.names[position] for position in chosen)])


def check_dense_size(size: int) -> None:
    if size > MOST_DENSE:
        raise BayesLMError(
            f"A classical fit of this model would factorise a matrix of {size:,} effects, and the limit is "
            f"{MOST_DENSE:,} besides the largest grouping factor. Use model.fit(), or a factor with fewer levels."
        )


def joined(bases: Sequence[Matrix]) -> Matrix:
    """The bases side by side, in whichever form gives their cross-products faster."""
    if all(isinstance(basis, np.ndarray) for basis in bases):
        return np.hstack(bases)
    both = sp.hstack([sp.csr_array(basis) for basis in bases], format="csr")
    return both.toarray() if both.shape[0] * both.shape[1] ** 2 < SMALL_PRODUCT else compact(both)
