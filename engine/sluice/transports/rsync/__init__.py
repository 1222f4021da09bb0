"""`rsyncssh`: SFTP, and besides it the system's rsync, carried on the same ssh connection."""
