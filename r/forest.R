# The reference forest. Features arrive as a numeric matrix, so no user's text is ever parsed as R code.

options(rf.cores = 1, mc.cores = 1)

# `values` is row-major. `level_counts` has 0 for a numeric feature, and L for a factor with the codes 0 to L.
build_frame <- function(values, row_count, level_counts = 0) {
  frame <- as.data.frame(matrix(replace(values, is.nan(values), NA), nrow = row_count, byrow = TRUE))
  names(frame) <- paste0("x", seq_along(frame))
  for (index in which(level_counts > 0)) frame[[index]] <- factor(frame[[index]], 0:level_counts[index])
  frame
}

# randomForestSRC crashes on bootstrap = "by.user" directly after a forest with case.wt.
# Growing any other forest in between resets its state.
reset_sampling_state <- function(bootstrap) {
  if (identical(bootstrap, "by.user")) {
    randomForestSRC::rfsrc(y ~ x, data.frame(x = 1:5, y = 1:5 / 2), ntree = 1, seed = -1, perf.type = "none")
  }
}

# Calls rfsrc on `training` so that every version from 3.3 on grows the same trees. `arguments` is a named list.
call_rfsrc <- function(training, arguments, rng_version) {
  # The option behind rfsrc.RNGversion. Versions before 3.10.0 ignore it, and always use "3.2.3".
  previous_options <- options(rf.rng.version = rng_version)
  on.exit(options(previous_options))
  # Up to 3.4.1, a node with at most mtry usable features takes them in order, without random draws.
  # The third flag disables that shortcut. Later versions have no shortcut, and ignore the flag.
  if (is.null(arguments[["experimental"]])) arguments$experimental <- c(FALSE, FALSE, TRUE)
  do.call(randomForestSRC::rfsrc, c(list(Surv(time, status) ~ ., quote(training)), arguments))
}

# Grows a survival forest. `arguments` is a named list of rfsrc's arguments.
grow_forest <- function(values, level_counts, time, status, arguments, rng_version = "3.2.3") {
  training <- cbind(build_frame(values, length(time), level_counts), time = time, status = status)
  reset_sampling_state(arguments$bootstrap)
  call_rfsrc(training, arguments, rng_version)
}

# The argument names that rfsrc reads. It silently ignores any other.
list_argument_names <- function() {
  package <- asNamespace("randomForestSRC")
  hidden_names <- sub("is.hidden.", "", ls(package, pattern = "^is.hidden"), fixed = TRUE)
  # Versions before 3.5.0 lack use.uno, and behave as with FALSE.
  setdiff(c(names(formals(package$rfsrc)), hidden_names, "use.uno"), c("formula", "data", "..."))
}

# The $forest element of rfsrc's result, which holds the trees. A saved file may contain only that element.
get_tree_container <- function(forest) if (inherits(forest, "forest")) forest else forest$forest

get_component <- function(forest, name) as.double(forest[[name]])

# Rows with missing values are imputed if the forest was grown with na.action = "na.impute".
predict_forest <- function(forest, values, row_count, level_counts, seed) {
  new_data <- build_frame(values, row_count, level_counts)
  reset_sampling_state(forest$forest$bootstrap)
  predict(forest, new_data[forest$xvar.names], na.action = forest$forest$na.action, seed = seed, perf.type = "none")
}

# The node table in column-major order. The threshold (contPT) of a leaf or a factor split is NA.
get_node_table <- function(forest) as.double(unlist(get_tree_container(forest)$nativeArray[c("treeID", "nodeID", "parmID", "contPT", "mwcpSZ")]))

# The factor splits' bitsets as unsigned 32-bit words. R represents the word 2^31 as NA.
get_factor_bitsets <- function(forest) {
  words <- as.double(get_tree_container(forest)$nativeFactorArray$mwcpPT)
  replace(words, is.na(words), 2^31) %% 2^32
}

get_feature_names <- function(forest) enc2utf8(forest$xvar.names)

# Calls the function `name`, and returns its value, warning messages and error message for Python to report.
call_with_conditions <- function(name, ...) {
  warning_messages <- character()
  error_message <- character()
  value <- withCallingHandlers(
    tryCatch(get(name)(...), error = function(error) {
      error_message <<- conditionMessage(error)
      NULL
    }),
    warning = function(warning) {
      warning_messages <<- c(warning_messages, conditionMessage(warning))
      invokeRestart("muffleWarning")
    }
  )
  list(value, warning_messages, error_message)
}
