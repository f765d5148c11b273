"""Calls an operator so that jax.jit, jax.grad and shard_map follow it."""
