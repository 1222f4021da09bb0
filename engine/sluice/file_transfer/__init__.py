"""One file: its download or upload, pieces, retries and verification."""
