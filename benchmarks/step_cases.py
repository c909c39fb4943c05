"""A small and a large model of every family and kind of term, on public data."""

from dataclasses import dataclass, field

from benchmarks.datasets import Loader, Public


@dataclass(frozen=True)
class Case:
    data: Loader
    formula: str
    factor: str  # for the contrast
    family: str = "gaussian"
    priors: dict[str, str] = field(default_factory=dict)


cars = Public("MASS", "Cars93")
births = Public("MASS", "birthwt", ["race"])
wages = Public("AER", "CPS1988")
doctors = Public("COUNT", "rwm5yr", ["female"])
credit = Public("ISLR", "Default")
PRICE = "Price ~ Horsepower + Weight + Origin"
WAGE = "log(wage) ~ education + experience + ethnicity + region"
LOW = "low ~ age + lwt + race + smoke"
DEFAULT = "default ~ balance + income + student"
VISITS = "docvis ~ age + hhninc + educ + female"
HORSESHOE = {"coef": "Horseshoe()"}

_SMALL_AND_LARGE = {
    **{
        family: (Case(cars, PRICE, "Origin", family), Case(wages, WAGE, "region", family))
        for family in ("gaussian", "student_t", "gamma", "quantile", "huber", "tukey")
    },
    **{
        family: (Case(births, LOW, "race", family), Case(credit, DEFAULT, "student", family))
        for family in ("bernoulli", "hinge")
    },
    **{
        family: (Case(births, "ftv ~ age + lwt + race", "race", family), Case(doctors, VISITS, "female", family))
        for family in ("poisson", "negative_binomial")
    },
    "multinomial": (
        Case(cars, "DriveTrain ~ Weight + Origin", "Origin", "multinomial"),
        Case(wages, "region ~ education + ethnicity", "ethnicity", "multinomial"),
    ),
    "cox": (
        Case(Public("survival", "colon"), "Surv(time, status) ~ rx + age + nodes", "rx", "cox"),
        Case(Public("survival", "nafld1", ["male"]), "Surv(futime, status) ~ age + male + bmi", "male", "cox"),
    ),
    "mixed": (
        Case(Public("nlme", "Orthodont"), "distance ~ age + Sex + (age | Subject)", "Sex"),
        Case(Public("mlmRev", "Chem97"), "score ~ gcsecnt + gender + (1 | school) + (1 | lea)", "gender"),
    ),
    "glmm": (
        Case(Public("MASS", "epil"), "y ~ lbase + trt + (1 | subject)", "trt", "poisson"),
        Case(Public("mlmRev", "guPrenat"), "prenat ~ indig + momEd + (1 | cluster)", "indig", "bernoulli"),
    ),
    "repeated": (
        Case(Public("nlme", "Orthodont"), "distance ~ Sex * C(age) + us(age | Subject)", "Sex"),
        Case(doctors, "log(hhninc + 1) ~ age + female + us(year | id)", "female"),
    ),
    "spline": (
        Case(cars, "Price ~ s(Horsepower) + Origin", "Origin"),
        Case(wages, "log(wage) ~ s(experience) + s(education) + region", "region"),
    ),
    "process": (
        Case(cars, "Price ~ gp(Horsepower) + Origin", "Origin"),
        Case(wages, "log(wage) ~ gp(experience) + region", "region"),
    ),
    "horseshoe": (Case(cars, PRICE, "Origin", priors=HORSESHOE), Case(wages, WAGE, "region", priors=HORSESHOE)),
}
CASES = {
    f"{kind}-{size}": case
    for kind, pair in _SMALL_AND_LARGE.items()
    for size, case in zip(("small", "large"), pair, strict=True)
}
