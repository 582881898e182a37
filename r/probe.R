# Identifies the installed randomForestSRC by the trees that it grows.

get_versions <- function() {
  ranger_version <- if (nzchar(system.file(package = "ranger"))) as.character(packageVersion("ranger")) else NULL
  c(as.character(getRversion()), getNamespaceVersion("randomForestSRC"), ranger_version)
}

# The data has tied times, censoring and a factor, and does not depend on R's random number generator.
build_probe_data <- function() {
  row <- 1:60
  data.frame(
    load = (row * 37) %% 61, speed = (row * row) %% 7, site = factor((row * 11) %% 13 %% 5),
    time = (row * 37) %% 61 %/% 3 + (row * 17) %% 23 + 1, status = as.integer(row %% 4 != 0)
  )
}

# A checksum of a small forest's mortality and out-of-bag mortality, which depend on its samples, splits and leaves.
compute_probe_checksum <- function(rng_version) {
  arguments <- list(ntree = 8, mtry = 2, nodesize = 3, nsplit = 3, ntime = 0, seed = -1234567, perf.type = "none")
  forest <- call_rfsrc(build_probe_data(), arguments, rng_version)
  sum(seq_len(2 * forest$n) * c(forest$predicted, forest$predicted.oob), na.rm = TRUE)
}
