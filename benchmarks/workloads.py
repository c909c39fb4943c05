"""The sampling workloads, each with its peers and its goals."""

import re
from dataclasses import dataclass, field

from benchmarks import datasets
from benchmarks.datasets import Loader, Public
from benchmarks.process import Record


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

    @property
    def response(self) -> list[str]:
        """The columns on the formula's left side."""
        return re.findall(r"\b\w+\b(?!\()", self.formula.split("~")[0])


def rstanarm_qr(goal: float | None = None) -> Peer:
    """rstanarm with decorrelated predictors, as its manual recommends."""
    return Peer("rstanarm", goal, {"qr": True}, "qr")


BCVA_FIXED = "BCVA_CHG ~ RACE + BCVA_BL + ARMCD * AVISIT"
BCVA = f"{BCVA_FIXED} + us(AVISIT | USUBJID)"
VERBAGG_FIXED = "y ~ Anger + Gender + btype + situ"
VERBAGG = f"{VERBAGG_FIXED} + (1 | id) + (1 | item)"
INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
SLEEPSTUDY = "Reaction ~ Days + (Days | Subject)"

MAIN = {
    "mtcars": Workload(
        Public("datasets", "mtcars"),
        "mpg ~ wt + hp",
        "gaussian",
        [Peer("rstanarm", 2), rstanarm_qr(), Peer("bambi", 10)],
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
        [Peer("pymc", 10, {"model": "cox", "formula": "death ~ age + sex + kappa + lam + mgus", "time": "day"})],
    ),
    "bcva": Workload(
        datasets.bcva,
        BCVA,
        "gaussian",
        [Peer("pymc", 20, {"model": "unstructured", "formula": BCVA_FIXED, "visit": "AVISIT", "subject": "USUBJID"})],
    ),
    "verbagg": Workload(
        datasets.verbagg,
        VERBAGG,
        "bernoulli",
        [Peer("numpyro", 25, {"formula": VERBAGG_FIXED, "groups": ["id", "item"]})],
    ),
    "chem97": Workload(datasets.chem97, "score ~ gcsecnt + (1 | school) + (1 | lea)", "gaussian", [Peer("bambi", 100)]),
    "insteval": Workload(datasets.insteval, INSTEVAL, "gaussian", [Peer("bambi", 30)]),
    "logistic": Workload(
        lambda _: datasets.regression(100_000, 20),
        f"success ~ {datasets.predictors(20)}",
        "bernoulli",
        [Peer("numpyro", 50), Peer("numpyro", None, {"dense_mass": True}, "dense")],
    ),
    "contraception": Workload(
        Public("mlmRev", "Contraception", ["district"], lambda data: data.assign(y=(data.use == "Y").astype(int))),
        "y ~ age + I(age**2) + urban + livch + (urban | district)",
        "bernoulli",
        [rstanarm_qr()],
    ),
}

# Kept apart from tuning: when one of these prompts a change to bayeslm, move it to MAIN and choose another.
UNSEEN = {
    "doctorvisits": Workload(
        Public("AER", "DoctorVisits"),
        "visits ~ gender + age + income + illness + reduced + health",
        "poisson",
        [rstanarm_qr(1)],
    ),
    "biochemists": Workload(
        Public("pscl", "bioChemists"), "art ~ fem + mar + kid5 + phd + ment", "negative_binomial", [rstanarm_qr(1)]
    ),
    "cps1985": Workload(
        Public("AER", "CPS1985"), "wage ~ education + experience + gender + union", "gamma", [rstanarm_qr(1)]
    ),
    "caschools": Workload(
        Public("AER", "CASchools"),
        "math ~ income + english + lunch + calworks",
        "student_t",
        [Peer("bambi", 1, {"family": "t"})],
    ),
    "beps": Workload(
        Public("carData", "BEPS"),
        "vote ~ age + Europe + Blair + Hague + gender",
        "multinomial",
        [Peer("bambi", 1, {"family": "categorical"})],
    ),
    "oxboys": Workload(
        Public("nlme", "Oxboys", ["Subject"]), "height ~ age + (age | Subject)", "gaussian", [Peer("bambi", 1)]
    ),
    "mathachieve": Workload(
        Public("nlme", "MathAchieve", ["School"]),
        "MathAch ~ SES + Sex + Minority + (1 | School)",
        "gaussian",
        [Peer("bambi", 1)],
    ),
    "bacteria": Workload(
        Public("MASS", "bacteria", derive=lambda data: data.assign(present=(data.y == "y").astype(int))),
        "present ~ trt + week + (1 | ID)",
        "bernoulli",
        [rstanarm_qr(1)],
    ),
    "auto": Workload(Public("ISLR", "Auto"), "mpg ~ s(horsepower, k=10) + year", "gaussian", [Peer("rstanarm", 1)]),
}

WORKLOADS = MAIN | UNSEEN
SETS = {"main": list(MAIN), "unseen": list(UNSEEN)}
