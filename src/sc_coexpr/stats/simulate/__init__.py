"""The Gamma-Poisson copula: its fit, its draws, and scores against its truth."""
