"""WebDAV, on the HTTP transport."""
