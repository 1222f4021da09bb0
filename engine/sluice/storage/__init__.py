"""Where a byte is written or read on this machine, and what is kept between runs."""
