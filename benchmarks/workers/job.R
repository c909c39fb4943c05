# An R worker's side of the harness; the counterpart of job.py.

job_file <- commandArgs(trailingOnly = TRUE)[1]
job <- jsonlite::read_json(job_file)
invisible(Sys.setlocale("LC_COLLATE", "C"))  # sort levels as Python does, for the same reference levels

read_data <- function(path) read.csv(path, stringsAsFactors = TRUE)

peak_mb <- function() as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024

timed <- function(work) {
  Sys.setFileTime(job_file, Sys.time())  # the time limit counts from here
  time <- system.time(result <- work)
  cpu_seconds <- sum(time[c("user.self", "sys.self", "user.child", "sys.child")])
  list(result = result, cost = list(seconds = time[["elapsed"]], cpu_seconds = cpu_seconds, peak_mb = peak_mb()))
}

emit <- function(record) {
  cat(jsonlite::toJSON(record, auto_unbox = TRUE, digits = NA), "\n", sep = "", file = job$records, append = TRUE)
}
