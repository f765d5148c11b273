"""The instruction builder, and the traced values that everything else is made of."""
