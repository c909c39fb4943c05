# An R worker's side of the harness; the counterpart of job.py.

job <- jsonlite::read_json(commandArgs(trailingOnly = TRUE)[1])
invisible(Sys.setlocale("LC_COLLATE", "C"))  # sort levels as Python does, for the same reference levels

read_data <- function(path) read.csv(path, stringsAsFactors = TRUE)

peak_mb <- function() as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024

timed <- function(work) {
  seconds <- system.time(result <- work)[["elapsed"]]
  list(result = result, cost = list(seconds = seconds, peak_mb = peak_mb()))
}

emit <- function(record) {
  cat(jsonlite::toJSON(record, auto_unbox = TRUE, digits = NA), "\n", sep = "", file = job$records, append = TRUE)
}
