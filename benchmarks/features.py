"""A small and a large model of every family and kind of term, on public data, each with its fastest peer."""

from benchmarks.datasets import Public
from benchmarks.workloads import RSTANARM_QR, Peer, Workload, tuned_numpyro

HORSESHOE = {"coef": "Horseshoe(nonzero=3)"}
CONJUGATE = {"Intercept": "ScaledNormal(0, 100)", "coef": "ScaledNormal(0, 100)", "sigma**2": "InverseGamma(1, 1)"}

NUMPYRO = tuned_numpyro()
DIAGONAL = tuned_numpyro(dense_mass=False)  # for too many parameters to learn a dense mass matrix
NON_CENTRED = tuned_numpyro(dense_mass=False, centred=False)  # for many levels, each with little information
SHRUNK = tuned_numpyro(
    dense_mass=False, decorrelate=False, nonzero=3, target_accept_prob=0.95, regularize_mass_matrix=True
)


def case(
    data: Public, formula: str, factor: str, family: str = "gaussian", peer: Peer = NUMPYRO, **more: object
) -> Workload:
    return Workload(data, formula, family, [peer], factor, **more)


labour = Public("plm", "LaborSupply", ["id", "disab"])
rats = Public("nlme", "BodyWeight", ["Rat", "Diet"])
batters = Public("plyr", "baseball", derive=lambda data: data.query("ab > 0 and lg in ['AL', 'NL']"))
matches = Public("vcd", "Bundesliga", ["late"], lambda data: data.assign(late=data.Round > 17))
prostate = Public(
    "asaur",
    "prostateSurvival",
    derive=lambda data: data.assign(month=data.survTime + 1, died=data.status.clip(upper=1)),
)

FAMILIES = {
    "gaussian-small": case(Public("carData", "Salaries"), "salary ~ rank + discipline + yrs_since_phd + sex", "rank"),
    "gaussian-large": case(
        Public("AER", "CPSSW9204", ["year"]), "log(earnings) ~ degree + gender + age + year", "degree"
    ),
    "student_t-small": case(
        Public("AER", "HousePrices"), "price ~ lotsize + bedrooms + bathrooms + aircon", "aircon", "student_t"
    ),
    "student_t-large": case(
        Public("wooldridge", "k401ksubs", ["e401k"]), "nettfa ~ inc + age + fsize + e401k", "e401k", "student_t"
    ),
    "bernoulli-small": case(
        Public("AER", "SwissLabor"),
        "participation ~ income + age + education + youngkids + foreign",
        "foreign",
        "bernoulli",
    ),
    "bernoulli-large": case(
        Public("DAAG", "nassCDS"), "dead ~ airbag + seatbelt + frontal + sex + ageOFocc", "airbag", "bernoulli"
    ),
    "binomial-small": case(
        Public("MASS", "snails"),
        "cbind(Deaths, N - Deaths) ~ Species + Exposure + Rel_Hum + Temp",
        "Species",
        "binomial",
    ),
    "binomial-large": case(batters, "cbind(h, ab - h) ~ year + log(g) + lg", "lg", "binomial"),
    "poisson-small": case(
        Public("carData", "Ornstein"), "interlocks ~ log(assets) + nation + sector", "nation", "poisson"
    ),
    "poisson-large": case(
        Public("Ecdat", "VietNamI"), "pharvis ~ lnhhexp + age + sex + illness + insurance", "sex", "poisson"
    ),
    "negative_binomial-small": case(
        Public("AER", "RecreationDemand"),
        "trips ~ quality + ski + income + costC + costS",
        "ski",
        "negative_binomial",
        new=False,
    ),
    "negative_binomial-large": case(
        Public("AER", "GSS7402"), "kids ~ age + education + siblings + ethnicity", "ethnicity", "negative_binomial"
    ),
    "gamma-small": case(
        Public("AER", "Journals"), "subs ~ log(price) + log(citations) + pages + society", "society", "gamma"
    ),
    "gamma-large": case(
        Public("Ecdat", "Computers"), "price ~ speed + hd + ram + screen + premium + trend", "premium", "gamma"
    ),
    "multinomial-small": case(Public("AER", "BankWages"), "job ~ education + minority", "minority", "multinomial"),
    "multinomial-large": case(
        Public("carData", "WVS"), "poverty ~ religion + degree + country + age + gender", "country", "multinomial"
    ),
    "quantile-small": case(
        Public("AER", "TeachingRatings"), "eval ~ beauty + age + gender + tenure", "gender", "quantile(tau=0.25)"
    ),
    "quantile-large": case(
        Public("Ecdat", "BudgetFood"), "wfood ~ log(totexp) + age + size + sex", "sex", "quantile(tau=0.9)"
    ),
    "laplace-small": case(
        Public("wooldridge", "hprice1", ["colonial"]),
        "price ~ lotsize + sqrft + bdrms + colonial",
        "colonial",
        "laplace",
    ),
    "laplace-large": case(Public("mosaicData", "TenMileRace"), "net ~ age * sex", "sex", "laplace"),
    "huber-small": case(Public("carData", "Duncan"), "prestige ~ income + education + type", "type", "huber"),
    "huber-large": case(
        Public("Ecdat", "VietNamH"), "lntotal ~ age + educyr + hhsize + farm + urban", "urban", "huber"
    ),
    "tukey-small": case(Public("carData", "Davis"), "weight ~ height + sex", "sex", "tukey"),
    "tukey-large": case(
        Public("wooldridge", "twoyear", ["female"]), "lwage ~ jc + univ + exper + female", "female", "tukey"
    ),
    "hinge-small": case(Public("carData", "Mroz"), "lfp ~ k5 + age + wc + lwg + inc", "wc", "hinge"),
    "hinge-large": case(
        Public("modeldata", "wa_churn"),
        "churn ~ tenure + monthly_charges + senior_citizen + contract",
        "contract",
        "hinge",
    ),
    "huberized_hinge-small": case(Public("Stat2Data", "MedGPA"), "Accept ~ GPA + MCAT + Sex", "Sex", "huberized_hinge"),
    "huberized_hinge-large": case(
        Public("AER", "HealthInsurance"),
        "insurance ~ age + family + married + selfemp + region",
        "married",
        "huberized_hinge",
    ),
    "cox-small": case(Public("carData", "Rossi"), "Surv(week, arrest) ~ fin + age + race + wexp + prio", "fin", "cox"),
    "cox-large": case(prostate, "Surv(month, died) ~ grade + stage + ageGroup", "grade", "cox"),
}

TERMS = {
    "slopes-small": case(rats, "weight ~ Time * Diet + (Time | Rat)", "Diet", new=False),
    "slopes-large": case(labour, "lnhr ~ lnwg + kids + disab + (lnwg | id)", "disab", peer=NON_CENTRED),
    "glmm-small": case(
        Public("AER", "Fatalities"),
        "fatal ~ beertax + unemp + breath + offset(log(pop)) + (1 | state)",
        "breath",
        "poisson",
    ),
    "glmm-large": case(
        Public("geepack", "muscatine", ["id"]), "obese ~ gender + age + (1 | id)", "gender", "bernoulli", NON_CENTRED
    ),
    "nested-small": case(
        Public("nlme", "Oxide", ["Source", "Lot", "Wafer"]),
        "Thickness ~ Source + (1 | Lot) + (1 | Lot:Wafer)",
        "Source",
    ),
    "crossed-large": case(
        matches, "HomeGoals ~ Year + late + (1 | HomeTeam) + (1 | AwayTeam)", "late", "poisson", DIAGONAL
    ),
    "us-small": case(Public("MASS", "Sitka", ["Time", "tree"]), "size ~ treat * Time + us(Time | tree)", "treat"),
    "us-large": case(
        Public("wooldridge", "airfare", ["year", "id"]), "lfare ~ concen + ldist + year + us(year | id)", "year"
    ),
    "cs-small": case(Public("nlme", "ergoStool", ["Subject"]), "effort ~ Type + cs(Type | Subject)", "Type"),
    "csh-small": case(
        Public("nlme", "Dialyzer", ["Subject", "QB"]),
        "rate ~ QB * pressure + I(pressure**2) + I(pressure**3) + csh(index | Subject)",
        "QB",
    ),
    "ar1-large": case(labour, "lnhr ~ lnwg + kids + disab + ar1(year | id)", "disab"),
    "ar1h-small": case(Public("nlme", "Milk"), "protein ~ Diet + Time + ar1h(Time | Cow)", "Diet"),
    "toep-large": case(
        Public("wooldridge", "wagepan", ["nr", "union"]), "lwage ~ educ + exper + union + toep(year | nr)", "union"
    ),
    "toeph-small": case(Public("geepack", "dietox", ["Pig"]), "Weight ~ Time + Cu + toeph(Time | Pig)", "Cu"),
    "sp_exp-small": case(rats, "weight ~ Time * Diet + sp_exp(Time | Rat)", "Diet"),
    "responses-small": case(
        Public("carData", "Baumann"), "cbind(post_test_1, post_test_2, post_test_3) ~ group + pretest_1", "group"
    ),
    "responses-large": case(
        Public("wooldridge", "catholic", ["cathhs"]),
        "cbind(read12, math12) ~ cathhs + motheduc + lfaminc + female",
        "cathhs",
    ),
    "spline-small": case(Public("carData", "Wong"), "piq ~ s(duration) + age + sex", "sex"),
    "spline-large": case(Public("fpp2", "elecdemand", ["WorkDay"]), "Demand ~ s(Temperature) + WorkDay", "WorkDay"),
    "process-small": case(
        Public("lattice", "ethanol", ["ratio"], lambda data: data.assign(ratio=data.C)),
        "NOx ~ gp(E) + ratio",
        "ratio",
        new=False,
    ),
    "process-large": case(Public("modeldata", "deliveries"), "time_to_delivery ~ gp(hour) + distance + day", "day"),
    "horseshoe-small": case(
        Public("MASS", "UScrime", ["So"]),
        "log(y) ~ M + So + Ed + Po1 + Po2 + LF + M_F + Pop + NW + U1 + U2 + GDP + Ineq + Prob + Time",
        "So",
        peer=SHRUNK,
        priors=HORSESHOE,
    ),
    "horseshoe-large": case(
        Public("wooldridge", "alcohol", ["married"]),
        "abuse ~ age + educ + married + famsize + white + unemrate + beertax + cigtax + ethanol + mothalc + fathalc",
        "married",
        "bernoulli",
        SHRUNK,
        priors=HORSESHOE,
    ),
    "conjugate-small": case(
        Public("carData", "Leinhardt"), "log(infant) ~ log(income) + region + oil", "oil", priors=CONJUGATE
    ),
    "conjugate-large": case(Public("carData", "Vocab"), "vocabulary ~ education + year + sex", "sex", priors=CONJUGATE),
}

FEATURES = FAMILIES | TERMS
# On a few hundred rows rstanarm, which starts at once, is about as fast as NumPyro. So both run, and the faster counts.
for _kind in ("gaussian", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma", "conjugate"):
    FEATURES[f"{_kind}-small"].peers.append(RSTANARM_QR)
