"""Unfold a symbolic expression through AmpForm's disk cache."""

import sympy as sp
from ampform.dynamics.phasespace import PhaseSpaceFactor
from ampform.sympy import cached

s, m1, m2 = sp.symbols("s m1 m2", nonnegative=True)
print(cached.doit(PhaseSpaceFactor(s, m1, m2)))
