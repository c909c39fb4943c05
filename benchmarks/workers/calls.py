"""The calls that a user makes after a fit."""

from pathlib import Path

import bayeslm as bl


def calls_after_fit(job, data, model, fit):
    saved = Path(job["folder"], "fit.nc")
    return {
        "summary": lambda: fit.summary(),
        "summary_effects": lambda: fit.summary(effects=True),
        "predict": lambda: fit.predict(data.iloc[model.spec.frame.kept]),
        "contrast": lambda: fit.contrast(job["factor"]),
        "sensitivity": lambda: fit.sensitivity(),
        "with_priors": lambda: fit.with_priors({"coef": "Normal(0, 1)"}),
        "loo": lambda: fit.loo(),
        "mle": lambda: model.mle().summary(),
        "report": lambda: fit.report(Path(job["folder"], "report.html")),
        "save": lambda: fit.save(saved),
        "load": lambda: bl.load(saved),
    }
