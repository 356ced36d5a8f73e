# Times R's cv.glmnet at its default tolerance, for speed_functions.py. Usage: Rscript cv_glmnet.R FOLDER REPEATS
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
numbers <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- numbers("y")
x <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
folds <- numbers("folds") + 1
lambdas <- numbers("lambdas")
seconds <- Inf
for (attempt in seq_len(as.integer(arguments[2]))) {
  taken <- system.time(cv <- cv.glmnet(x, y, family = "binomial", alpha = 0, lambda = lambdas, foldid = folds))
  seconds <- min(seconds, taken[["elapsed"]])
}
cat(seconds, cv$cvm)
