"""Each server's connections, their number, its health, and the interfaces and limits on the way to it."""
