"""The ways to move bytes: one contract, and one folder for each protocol. `sluice.schemes` lists them."""
