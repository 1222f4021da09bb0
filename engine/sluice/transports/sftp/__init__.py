"""SFTP, on asyncssh's connections."""
