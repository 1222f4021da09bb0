"""`sluice bundle`: the plugin, with its Python and libraries, for machines that have none of them."""
