"""Gaps, outliers, risk, standard errors and the verdict, each written once against `Model`."""
