# ranger, as a learner.

grow_ranger <- function(values, level_counts, time, event, arguments) {
  training <- build_frame(values, length(time), level_counts)
  fixed_arguments <- list(x = quote(training), y = quote(survival::Surv(time, event)), num.threads = 1, verbose = FALSE)
  do.call(ranger::ranger, c(fixed_arguments, arguments))
}

predict_ranger <- function(forest, values, row_count, level_counts) {
  predict(forest, build_frame(values, row_count, level_counts), num.threads = 1, verbose = FALSE)
}
