"""Fit a logistic regression with statsmodels."""

import pandas as pd
import statsmodels.formula.api as smf

from benchmarks.workers.job import serve_estimator


def estimate(job, data):
    # Newton's method in `logit` is quicker than the general iterated least squares in `glm`.
    fit = smf.logit(job["formula"], data).fit(disp=False)
    return fit.llf, pd.DataFrame({"estimate": fit.params, "se": fit.bse})


if __name__ == "__main__":
    serve_estimator(estimate)
