# Maximise a likelihood with lme4 or mmrm.

source("benchmarks/workers/job.R")
suppressPackageStartupMessages(library(job$package, character.only = TRUE))

estimate <- function(formula, data) {
  # lme4's performance notes suggest this optimiser and skipping the final check of the derivatives.
  fit <- if (job$package == "mmrm") {
    mmrm(formula, data, reml = job$reml)
  } else if (job$family == "gaussian") {
    lmer(formula, data, REML = job$reml, control = lmerControl(calc.derivs = FALSE))
  } else {
    glmer(formula, data, binomial, control = glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE))
  }
  values <- if (job$package == "mmrm") coef(fit) else fixef(fit)
  list(values = values, se = sqrt(diag(as.matrix(vcov(fit)))), loglik = as.numeric(logLik(fit)))
}

data <- read_data(job$data)
run <- timed(estimate(as.formula(job$formula), data))
estimates <- Map(function(value, se) list(mean = value, sd = se), run$result$values, run$result$se)
emit(c(run$cost, list(loglik = run$result$loglik, estimates = estimates)))
