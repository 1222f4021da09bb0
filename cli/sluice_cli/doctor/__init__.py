"""`sluice doctor`: each module looks at one thing that the plugin will meet, and yields verdicts."""
