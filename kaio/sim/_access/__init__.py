"""Memory accesses: finding what an address refers to, moving the data, and counting it."""
