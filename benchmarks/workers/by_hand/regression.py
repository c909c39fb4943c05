"""A NumPyro model put together from a workload's formula. It reads only the spellings that the workloads use."""

import re

import jax
import numpy as np
import numpyro

from benchmarks.workers.by_hand import correlated, families, terms
from benchmarks.workers.standardized import Standardized, column, standardize

GROUP = r"\((\w+) \| ([\w:]+)\)"
COVARIANCE = rf"({'|'.join(correlated.STRUCTURES)})\((\w+) \| (\w+)\)"
SMOOTH = r"(s|gp)\((\w+)\)"
OFFSET = r"offset\((.+)\)"
REAL_RESPONSE = ["gaussian", "student_t", "quantile", "laplace", "huber", "tukey"]
LOG_LINK = ["poisson", "negative_binomial", "gamma"]


class Regression:
    """Call it to run the model. Its linear predictor is `center + spread * eta` in the data's units."""

    def __init__(self, job, data):
        self.family, self.nonzero = job["family"].partition("(")[0], job.get("nonzero")
        options = {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", job["family"])}
        left, right = job["formula"].split(" ~ ")
        fixed = right.split(" + ")

        def take(pattern):
            found = [match for term in fixed if (match := re.fullmatch(pattern, term))]
            for match in found:
                fixed.remove(match[0])
            return [match.groups() for match in found]

        self.groups = [terms.group_effects(*term, data, job.get("centred", True)) for term in take(GROUP)]
        self.offset = sum(column(expression, data) for (expression,) in take(OFFSET))
        covariance, smooth = take(COVARIANCE), take(SMOOTH)
        self.design = Standardized(" + ".join(fixed), data, job.get("decorrelate", False))

        expressions = re.sub(r"^(?:cbind|Surv)\((.+)\)$", r"\1", left).split(", ")
        responses = np.array([column(expression, data) for expression in expressions])
        self.outcomes, self.center, self.spread, self.start = [], 0.0, 1.0, {}
        if self.family in REAL_RESPONSE:
            self.center, self.spread = responses.mean(axis=1), responses.std(axis=1)
            responses = standardize(responses.T).T
        elif self.family in LOG_LINK:
            self.center = np.log(responses.mean() / np.mean(np.exp(self.offset)))
            self.offset += self.center

        y = responses[0]
        if covariance:
            ((structure, visit, subject),) = covariance
            self.log_likelihood = correlated.repeated_measures(y, structure, column(visit, data), column(subject, data))
        elif smooth:
            ((kind, x),) = smooth
            self.log_likelihood = correlated.smooth(y, *terms.SMOOTHS[kind](standardize(column(x, data))))
        elif self.family == "gaussian" and len(responses) > 1:
            self.outcomes, self.log_likelihood = expressions, correlated.several_responses(responses)
        elif self.family in ("huber", "tukey"):  # far from the data Tukey's loss is flat, so the start matters
            beta, sigma = families.robust_fit(y, self.design.X)
            self.start = {"intercept": beta[0], "slopes": beta[1:]}
            self.log_likelihood = families.FAMILIES[self.family](y, sigma)
        else:
            self.outcomes = list(data[left].cat.categories[1:]) if self.family == "multinomial" else []
            self.log_likelihood = families.FAMILIES[self.family](*responses, **options)
        # Near-singular covariances need double precision; NumPyro's default is single.
        jax.config.update("jax_enable_x64", bool(covariance or smooth))

    def __call__(self):
        X, outcomes = self.design.X, [len(self.outcomes)] if self.outcomes else []
        if self.nonzero:
            slopes = terms.horseshoe(*X.shape, self.nonzero)
        else:
            slopes = terms.normal("slopes", [*outcomes, X.shape[1]], 2.5)
        eta = slopes @ X.T + self.offset + sum(effects() for effects in self.groups)
        if self.family != "cox":
            eta += terms.normal("intercept", outcomes, 2.5)[..., None]
        numpyro.factor("likelihood", self.log_likelihood(eta))

    def coefficients(self, samples):
        """Named (chain, draw) arrays in the data's units, spelt as bayeslm spells them."""
        if self.family == "cox":
            return self.design.coefficients(samples["slopes"])
        slopes = samples["slopes"] * np.reshape(self.spread, (-1, 1))
        intercept = self.center + self.spread * samples["intercept"]
        if not self.outcomes:
            return self.design.coefficients(slopes, intercept)
        return {
            f"{outcome}~{name}": draws
            for index, outcome in enumerate(self.outcomes)
            for name, draws in self.design.coefficients(slopes[:, :, index], intercept[:, :, index]).items()
        }
