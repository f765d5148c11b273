"""What kaio.torch and kaio.jax share. It imports neither library."""
