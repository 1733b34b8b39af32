"""Make a metabolic model of one reaction with COBRApy."""

import cobra

model = cobra.Model("toy")
model.add_reactions([cobra.Reaction("uptake", upper_bound=10)])
print(len(model.reactions))
