"""`checkpoint_destination`: saving, restoring and removing. The clean-up starts without the engine."""
