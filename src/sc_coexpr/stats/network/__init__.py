"""What the estimators share: the fit of each gene, the test, FDR, shrinkage and the finish."""
