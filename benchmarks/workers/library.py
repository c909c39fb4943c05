"""bayeslm with the libraries that it imports lazily already loaded: imports are off the clock for every tool."""

import importlib

import bayeslm as bl

for _library in ("pymc", "arviz"):
    importlib.import_module(_library)

build = bl.model


def sample(model, job, seed=1):
    """Fit with the default settings, and count whatever the posterior would otherwise leave for later."""
    fit = model.fit(seed=seed, chains=job["chains"], draws=job["draws"], cores=job["cores"], progress=False)
    fit.idata["posterior"].load()
    return fit


def route_note(fit) -> str:
    return fit.method if fit.diagnostics.ok else f"{fit.method}, FAILED ITS DIAGNOSTICS"
