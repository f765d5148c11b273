"""`cp.async`, and TMA's bulk and tensor copies."""
