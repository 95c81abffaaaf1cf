"""Closed-form equations: the estimators that find them, and the ways to write them down."""
