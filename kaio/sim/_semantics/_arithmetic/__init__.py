"""Instructions that compute a result from their own thread's registers."""
