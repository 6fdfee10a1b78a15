"""The rank estimator (after Yoon et al. 2020): Kendall's tau through the F_TT bridge."""
