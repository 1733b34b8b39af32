"""Compiles with JAX into a persistent cache that has a cap on its size."""

import jax

jax.config.update("jax_compilation_cache_dir", "compiled")
jax.config.update("jax_compilation_cache_max_size", 100_000_000)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)

print(float(jax.jit(lambda number: number + 1)(1.0)))
