"""Calls an operator so that it works under jax.jit, jax.grad and shard_map."""
