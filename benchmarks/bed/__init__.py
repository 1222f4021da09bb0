"""Two hosts in network namespaces, and the files that a trial needs on them."""
