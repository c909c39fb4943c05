# Sample with rstanarm.

suppressPackageStartupMessages(library(rstanarm))
source("benchmarks/workers/job.R")

family <- switch(job$family,
  gaussian = gaussian(),
  bernoulli = binomial(),
  binomial = binomial(),
  poisson = poisson(),
  negative_binomial = neg_binomial_2(),
  gamma = Gamma(link = "log")
)
has <- function(pattern) grepl(pattern, job$formula)
fitter <- if (has("\\bs\\(")) stan_gamm4 else if (has("\\|")) stan_glmer else stan_glm

for (request in job$fits) {
  data <- read_data(request$data)
  run <- timed(fitter(
    as.formula(job$formula), data = data, family = family, QR = isTRUE(job$qr),
    chains = job$chains, iter = 2 * job$draws, cores = job$cores, seed = request$seed, refresh = 0
  ))
  draws <- as.matrix(run$result)  # chain after chain
  draws <- draws[, !grepl("^b\\[|^s\\(", colnames(draws)), drop = FALSE]  # group effects and spline weights
  path <- file.path(job$folder, paste0(request$state, ".csv"))
  write.csv(draws, path, row.names = FALSE)
  scales <- "^(sigma|shape|reciprocal_dispersion)$|^(Sigma|smooth_sd)\\["
  divergences <- rstan::get_num_divergent(run$result$stanfit)
  emit(c(run$cost, list(
    draws_file = path,
    coefficients = as.list(grep(scales, colnames(draws), value = TRUE, invert = TRUE)),
    warning = if (divergences > 0) paste(divergences, "divergences") else ""
  )))
}
