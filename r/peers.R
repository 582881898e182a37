# The reference implementations that benchmarks/ compares harness with.

# nodesize and mtry, as selected by randomForestSRC::tune.
tune_forest <- function(values, level_counts, time, event) {
  set.seed(1)
  training <- cbind(build_frame(values, length(time), level_counts), time = time, event = event)
  as.double(randomForestSRC::tune(Surv(time, event) ~ ., training)$optimal)
}

# Cumulative hazards for `new_values` from the most similar ranger forest. ranger splits a node larger than min.node.size.
predict_ranger_hazard <- function(values, time, event, new_values, ntree, mtry, nodesize, ntime) {
  feature_count <- ncol(training <- build_frame(values, length(time)))
  forest <- ranger::ranger(
    x = training, y = survival::Surv(time, event),
    num.trees = ntree, mtry = mtry, min.node.size = 2 * nodesize - 1, min.bucket = 1, replace = FALSE,
    time.interest = ntime, oob.error = FALSE, num.threads = 1, verbose = FALSE, seed = 1
  )
  as.double(predict(forest, build_frame(new_values, length(new_values) / feature_count),
    num.threads = 1, verbose = FALSE)$chf)
}
