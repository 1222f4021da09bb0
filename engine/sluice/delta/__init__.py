"""`rsyncssh` requests: which files go by rsync, in which runs, and which by SFTP."""
