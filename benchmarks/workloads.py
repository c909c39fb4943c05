"""What a workload is, and the main ones, each with its peers and its goals."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from benchmarks import datasets
from benchmarks.datasets import Loader, Public
from benchmarks.process import Record

CALIBRATED = ["quantile", "laplace", "huber", "tukey", "hinge", "huberized_hinge", "cox"]
TRIAL_REPORT = "trial-report"  # the command line on a model file, with no peer


@dataclass(frozen=True)
class Peer:
    """Another tool's fit. `settings` reach its worker, and may replace the formula or the family."""

    engine: str
    goal: float | None = None  # bayeslm's ESS per second, in multiples of this peer's
    settings: Record = field(default_factory=dict)
    variant: str = ""

    @property
    def label(self) -> str:
        return f"{self.engine}-{self.variant}" if self.variant else self.engine


@dataclass(frozen=True)
class Workload:
    data: Loader
    formula: str
    family: str
    peers: list[Peer]
    factor: str | None = None  # for `contrast`; the calls after the fit are timed where there is one
    priors: dict[str, str] = field(default_factory=dict)
    new: bool = True  # bayeslm was neither tuned nor tested on these data before they came here

    def table(self, reference_data: Path) -> pd.DataFrame:
        """The complete rows of the formula's columns, so that every tool fits the same rows."""
        data = self.data(reference_data)
        return data[[name for name in data if name in re.findall(r"\w+", self.formula)]].dropna()

    @property
    def calibrated(self) -> bool:
        """Whether bayeslm calibrates the posterior's width, so that only its means compare with a peer's."""
        return self.family.partition("(")[0] in CALIBRATED

    @property
    def response(self) -> list[str]:
        """The columns on the formula's left side."""
        return re.findall(r"\b\w+\b(?!\()", self.formula.split("~")[0])


def tuned_numpyro(**settings: object) -> Peer:
    """A hand-written model with decorrelated predictors and a dense mass matrix, each chain one compiled call."""
    return Peer("numpyro", settings={"decorrelate": True, "dense_mass": True, **settings}, variant="tuned")


RSTANARM_QR = Peer("rstanarm", settings={"qr": True}, variant="qr")  # as its manual recommends
BCVA_TERMS = "RACE + BCVA_BL + ARMCD * AVISIT"
BCVA = f"BCVA_CHG ~ {BCVA_TERMS} + us(AVISIT | USUBJID)"
VERBAGG = "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
SLEEPSTUDY = "Reaction ~ Days + (Days | Subject)"

MAIN = {
    "mtcars": Workload(
        Public("datasets", "mtcars"),
        "mpg ~ wt + hp",
        "gaussian",
        [Peer("rstanarm", 2), RSTANARM_QR, Peer("bambi", 10)],
    ),
    "cbpp": Workload(
        Public("lme4", "cbpp", ["herd", "period"], lambda data: data.assign(healthy=data["size"] - data.incidence)),
        "cbind(incidence, healthy) ~ period + (1 | herd)",
        "binomial",
        [Peer("rstanarm", 5)],
    ),
    # Bambi leaves out the correlation of intercepts and slopes, so its model is the easier one.
    "sleepstudy": Workload(datasets.sleepstudy, SLEEPSTUDY, "gaussian", [Peer("bambi", 10)]),
    "mcycle": Workload(
        Public("MASS", "mcycle"),
        "accel ~ gp(times, kernel='rbf')",
        "gaussian",
        [Peer("pymc", 10, {"model": "gaussian_process", "x": "times", "y": "accel"})],
    ),
    "flchain": Workload(
        # Counting days from 1 keeps the three deaths on day 0 and leaves the partial likelihood as it was.
        Public("survival", "flchain", derive=lambda data: data.assign(day=data.futime + 1, lam=data["lambda"])),
        "Surv(day, death) ~ age + sex + kappa + lam + mgus",
        "cox",
        [
            Peer(
                "pymc", 10, {"model": "cox", "terms": "age + sex + kappa + lam + mgus", "time": "day", "event": "death"}
            )
        ],
    ),
    "bcva": Workload(
        datasets.bcva,
        BCVA,
        "gaussian",
        [
            Peer(
                "pymc",
                20,
                {
                    "model": "unstructured",
                    "y": "BCVA_CHG",
                    "terms": BCVA_TERMS,
                    "visit": "AVISIT",
                    "subject": "USUBJID",
                },
            )
        ],
    ),
    "verbagg": Workload(
        datasets.verbagg,
        VERBAGG,
        "bernoulli",
        [Peer("numpyro", 25, {"stepwise": True}), tuned_numpyro(dense_mass=False)],
    ),
    "chem97": Workload(datasets.chem97, "score ~ gcsecnt + (1 | school) + (1 | lea)", "gaussian", [Peer("bambi", 100)]),
    "insteval": Workload(datasets.insteval, INSTEVAL, "gaussian", [Peer("bambi", 30)]),
    "logistic": Workload(
        lambda _: datasets.regression(100_000, 20),
        f"success ~ {datasets.predictors(20)}",
        "bernoulli",
        # `tuned_numpyro` ran out of 24 GB on these rows.
        [
            Peer("numpyro", 50, {"stepwise": True}),
            Peer("numpyro", settings={"stepwise": True, "dense_mass": True}, variant="dense"),
        ],
    ),
    "contraception": Workload(
        Public("mlmRev", "Contraception", ["district"], lambda data: data.assign(y=(data.use == "Y").astype(int))),
        "y ~ age + I(age**2) + urban + livch + (urban | district)",
        "bernoulli",
        [RSTANARM_QR],
    ),
}
