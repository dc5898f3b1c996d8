"""Gaps, outliers, risk and the verdict, for any model that keeps the contract."""
