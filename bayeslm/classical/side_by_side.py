"""A posterior beside its classical twin."""

from typing import Any

import pandas as pd

from bayeslm.classical.methods import ClassicalMethods
from bayeslm.classical.units import declared_clusters
from bayeslm.intervals import Table, check_interval, interval_name
from bayeslm.results.estimates import Estimates


class SideBySideMethods(Estimates):
    """A posterior beside its classical twin."""

    def compare_mle(self, prob: float = 0.95, se: str | None = None, **options: Any) -> Table:
        """Each parameter's posterior summary beside the result of `model.mle(**options)`.

        `shift` is the posterior mean less the estimate, in standard errors. By default `se` is "sandwich" where
        the formula has `cluster()`, and "model" otherwise.
        """
        check_interval(prob)
        estimate = ClassicalMethods(self.spec).mle(**options)
        clustered = declared_clusters(self.spec)
        classical = estimate.summary(prob, se or ("sandwich" if clustered else "model"))
        posterior = self.summary(prob)[["mean", "sd", "lower", "upper"]]
        table = pd.DataFrame(posterior).join(classical.rename(columns={"lower": "ci_lower", "upper": "ci_upper"}))
        table["shift"] = (table["mean"] - table["estimate"]) / table["se"]
        confidence, *others = classical.notes
        notes = [f"mean, sd, lower, upper: the posterior, with its {interval_name(prob)}."]
        notes += [f"estimate, se: {estimate.method}.", confidence.replace("lower, upper", "ci_lower, ci_upper", 1)]
        notes += ["shift: the posterior mean less the estimate, in standard errors.", *others, *self.notes()]
        return Table(table).noted(*notes, prob=prob)
