# Reference implementations of the metrics, for `harness compare` and the tests.

compute_harrell_c <- function(time, event, risk) {
  survival::concordance(survival::Surv(time, event) ~ risk, reverse = TRUE)$concordance
}

# `survival` is a column-major (rows, times) matrix of the probability of no failure with status 1.
# Status 2 is a competing cause. Returns pec's Brier score at each of `times`, followed by its integral.
compute_pec_brier <- function(time, status, survival, times) {
  Hist <- prodlim::Hist
  probabilities <- cbind(1, matrix(survival, nrow = length(time)))
  errors <- pec::pec(
    list(model = if (any(status == 2)) 1 - probabilities else probabilities),
    formula = Hist(time, status) ~ 1, data = data.frame(time, status), times = c(-1, times), start = NULL, cause = 1,
    exact = FALSE, cens.model = "marginal", reference = FALSE, verbose = FALSE
  )
  c(errors$AppErr$model[-1], pec::crps(errors, times = max(times), start = min(times))[1])
}

get_final_error <- function(forest) as.double(tail(as.matrix(forest$err.rate), 1))

compute_minimal_depth <- function(forest) as.double(randomForestSRC::max.subtree(forest)$order[, 1])
