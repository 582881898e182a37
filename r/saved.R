# Reading a forest that was fitted and saved in R.

read_forest <- function(path) {
  forest <- readRDS(path)
  if (!inherits(forest, "rfsrc") || !(inherits(forest, "grow") || inherits(forest, "forest"))) {
    stop("the file holds no forest. Save what rfsrc() returns, with saveRDS().")
  }
  loadNamespace("randomForestSRC")
  if (!forest$family %in% c("surv", "surv-CR")) stop("the forest is not a survival forest.")
  if (is.null(get_tree_container(forest)$nativeArray)) stop("the forest has no trees. Grow it with forest = TRUE.")
  if (is.null(get_tree_container(forest)$xvar)) stop("the forest is anonymous, so it lacks the training data that its leaves require.")
  if (anyNA(get_tree_container(forest)$yvar)) stop("the forest has missing outcomes, which R imputes separately in each tree.")
  reset_sampling_state(get_tree_container(forest)$bootstrap)
  forest
}

# The training features in column-major order. A factor is given as its 1-based codes.
get_training_features <- function(forest) as.double(unlist(lapply(get_tree_container(forest)$xvar, as.double)))

get_training_outcomes <- function(forest) as.double(unlist(get_tree_container(forest)$yvar))

get_factor_levels <- function(forest, feature_index) enc2utf8(as.character(levels(get_tree_container(forest)$xvar[[feature_index]])))

find_ordered_factors <- function(forest) as.double(vapply(get_tree_container(forest)$xvar, is.ordered, NA))

# A setting from $forest or else from the enclosing object; NULL if neither records it.
get_setting <- function(forest, name) {
  value <- get_tree_container(forest)[[name]]
  if (is.null(value)) forest[[name]] else value
}

get_numeric_setting <- function(forest, name) as.double(get_setting(forest, name))

get_string_setting <- function(forest, name) as.character(get_setting(forest, name))

# Versions before 3.5.0, and use.uno = FALSE, store no weights.
has_uno_weights <- function(forest) as.double(!is.null(get_setting(forest, "uno.weights")))

predict_mortality <- function(forest, row_indices) {
  as.double(predict(forest, get_tree_container(forest)$xvar[row_indices, , drop = FALSE], perf.type = "none")$predicted)
}

predict_membership <- function(forest) predict(forest, membership = TRUE, perf.type = "none")
