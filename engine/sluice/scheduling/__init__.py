"""The coordinator: pieces, stream counts, retries and the tail. Every decision is made here, once."""
