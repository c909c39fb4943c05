"""The calls that a user makes after a fit."""

from pathlib import Path

import bayeslm as bl


def calls_after_fit(job, data, fit):
    saved = Path(job["folder"], "fit.nc")
    return {
        "summary": lambda: fit.summary(),
        "summary_effects": lambda: fit.summary(effects=True),
        "predict": lambda: fit.predict(data.iloc[fit.spec.frame.kept]),
        "contrast": lambda: fit.contrast(job["factor"]),
        "sensitivity": lambda: fit.sensitivity(),
        "loo": lambda: fit.loo(),
        "mle": lambda: fit.model.mle().summary(),
        "report": lambda: fit.report(Path(job["folder"], "report.html")),
        "save": lambda: fit.save(saved),
        "load": lambda: bl.load(saved),
    }
