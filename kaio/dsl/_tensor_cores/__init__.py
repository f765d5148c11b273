"""Building blocks for the tensor cores, and for the copies and barriers that feed them."""
