# Writes glmnet_values.json: seeded problems and R glmnet's tightly converged answers.
# Run from this folder with conda-forge's r-glmnet: Rscript glmnet_values.R
library(glmnet)
glmnet.control(fdev = 0, devmax = 1, thresh = 1e-22, maxit = 1e9, epsnr = 1e-14, mxitnr = 1000)
numbers <- function(x) paste0("[", paste(sprintf("%.12g", x), collapse = ","), "]")

solved <- function(name, n, p, family, seed) {
  set.seed(seed)
  x <- round(sweep(matrix(rnorm(n * p), n) + rnorm(n), 2, runif(p, 0.5, 4), "*") + 3, 2)
  signal <- scale(x[, 1])[, 1] * 2 - scale(x[, 2])[, 1] + rnorm(n)
  y <- if (family == "binomial") as.numeric(signal > 0) else round(3 * signal + 1, 2)
  folds <- sample(rep(1:5, length.out = n))
  grid <- glmnet(x, y, family = family, alpha = 0)$lambda
  lambdas <- signif(10^seq(2, -2.5, length.out = 16), 6)
  cv <- cv.glmnet(x, y, family = family, alpha = 0, lambda = lambdas, foldid = folds)
  fields <- list(
    X = t(x), y = y, folds = folds, lambdas = lambdas, grid_ends = grid[c(1, 100)],
    coefs = as.matrix(cv$glmnet.fit$beta), intercepts = cv$glmnet.fit$a0, cvm = cv$cvm, cvsd = cv$cvsd,
    chosen = c(cv$lambda.min, cv$lambda.1se)
  )
  paste0('"', name, '": {\n', paste0('"', names(fields), '": ', sapply(fields, numbers), collapse = ",\n"), "}")
}

cases <- c(
  solved("logistic 40x5", 40, 5, "binomial", 1), solved("logistic 20x50", 20, 50, "binomial", 2),
  solved("logistic 53x8", 53, 8, "binomial", 3), solved("squared 40x5", 40, 5, "gaussian", 4),
  solved("squared 20x50", 20, 50, "gaussian", 5)
)
writeLines(c("{", paste(cases, collapse = ",\n"), "}"), "glmnet_values.json")
