# The user profile under which Rscript runs the script of a claim. It evaluates the claims' expressions when R exits
# normally, so the script runs exactly as it does by itself. harness/claims/script_runner.py documents the files.
local({
  exchange_directory <- Sys.getenv("HARNESS_EXCHANGE_DIRECTORY")
  seed <- Sys.getenv("HARNESS_SCRIPT_SEED")
  user_profile <- Sys.getenv("HARNESS_USER_PROFILE")
  # R processes that the script starts must not load this profile.
  Sys.unsetenv(c("R_PROFILE_USER", "HARNESS_EXCHANGE_DIRECTORY", "HARNESS_SCRIPT_SEED", "HARNESS_USER_PROFILE"))
  if (nzchar(user_profile)) Sys.setenv(R_PROFILE_USER = user_profile)
  profiles <- Filter(file.exists, if (nzchar(user_profile)) user_profile else c(".Rprofile", "~/.Rprofile"))
  if (length(profiles)) source(profiles[[1]])
  if (nzchar(seed)) set.seed(as.integer(seed))

  write_result <- function(name, lines) {
    writeLines(enc2utf8(lines), file.path(exchange_directory, name), useBytes = TRUE)
  }

  evaluate_expression <- function(path) {
    code <- parse(text = readLines(path, encoding = "UTF-8", warn = FALSE), encoding = "UTF-8")
    value <- eval(code, new.env(parent = globalenv()))
    number <- if (is.data.frame(value)) unlist(value) else value
    if (!(is.numeric(number) || is.logical(number)) || length(number) != 1) {
      stop(sprintf("expected one number, got %s of length %d", class(value)[[1]], length(number)))
    }
    if (is.na(number)) "nan" else sprintf("%.17g", as.double(number))
  }

  write_results <- function() {
    if (!is.null(state <- globalenv()$.Random.seed)) write_result("rng_states", paste(state, collapse = " "))
    for (path in list.files(exchange_directory, "[.]expression$", full.names = TRUE)) {
      stem <- sub("expression$", "", basename(path))
      tryCatch(
        write_result(paste0(stem, "value"), evaluate_expression(path)),
        error = function(error) write_result(paste0(stem, "error"), conditionMessage(error))
      )
    }
    packages <- setdiff(sort(loadedNamespaces()), rownames(utils::installed.packages(.Library, priority = "base")))
    versions <- vapply(packages, getNamespaceVersion, "")
    write_result("software", paste(c("R", packages), c(as.character(getRversion()), versions)))
  }

  # R calls .Last.sys after the script's own .Last. In Autoloads it survives rm(list = ls(all.names = TRUE)).
  assign(".Last.sys", write_results, envir = .AutoloadEnv)
}, envir = new.env(parent = baseenv()))
