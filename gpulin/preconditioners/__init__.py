"""Approximate inverses of the Hessian, from cheap and rough to dear and exact."""
