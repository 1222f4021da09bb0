"""`sluice cp`: from what was typed, to requests, to what is shown."""
