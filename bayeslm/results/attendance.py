"""Who was seen when: the patterns of missed visits, and the subjects behind each correlation."""

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.layout import distinct_rows
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.intervals import Table


class AttendanceMethods:
    """For repeated measures, and for `cbind`, where each response is a visit and each row a subject."""

    spec: Spec

    def missingness(self) -> Table:
        """Each pattern of observed visits, the commonest first, with its number of subjects."""
        likelihood = self._scheduled()
        seen, _, weights = likelihood.attendance()
        codes, firsts = distinct_rows(*seen.T)
        counts, patterns = np.bincount(codes, weights).round().astype(int), seen[firsts]
        made = patterns[:, seen.any(axis=0)]
        stopped = "dropout" if likelihood.is_ordered else "incomplete"
        returned = (made[:, 1:] > made[:, :-1]).any(axis=1) & likelihood.is_ordered
        table = Table(
            {
                "subjects": counts,
                "share": counts / counts.sum(),
                "kind": np.select([made.all(axis=1), returned], ["complete", "intermittent"], stopped),
            },
            index=pd.Index(["".join(row) for row in np.where(patterns, "x", ".")], name="pattern"),
        )
        table = table.sort_values(["subjects", "pattern"], ascending=False)
        return table.noted(
            f"x: observed, at {', '.join(likelihood.visits)}. Subjects with no observation are not counted.",
            "The fit assumes that the rest are missing at random.",
        )

    def visit_pairs(self) -> Table:
        """How many subjects were seen at both of two visits, by arm where each has its own covariance."""
        likelihood = self._scheduled()
        visits = list(likelihood.visits)
        index = pd.MultiIndex.from_product([likelihood.arms, visits]) if likelihood.arms[0] else pd.Index(visits)
        table = Table(likelihood.pair_counts().reshape(-1, len(visits)), index, pd.Index(visits))
        return table.noted("Subjects seen at both visits.")

    def _scheduled(self) -> SubjectLikelihood:
        likelihood = self.spec.likelihood
        if not isinstance(likelihood, SubjectLikelihood) or not likelihood.visits:
            raise BayesLMError("This model has no schedule of visits. That needs cbind(), or us, ar1, cs or toep.")
        return likelihood
