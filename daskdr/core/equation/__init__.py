"""Closed-form equations: their forms, the search among them, their errors and their spelling."""
