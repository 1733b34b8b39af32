"""Keep a query's result in a persistent dictionary and read it back."""

from pytools.persistent_dict import PersistentDict

results = PersistentDict("results")
results.store("query", {"sample": "ACGT" * 100})
print(len(results.fetch("query")["sample"]))
