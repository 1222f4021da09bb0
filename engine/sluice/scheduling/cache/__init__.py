"""How a batch uses the node cache: one job downloads as usual, and the others copy what it has so far."""
