"""`nodelocal`: sets of files that jobs keep on this machine."""
