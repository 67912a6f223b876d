"""`enable`: every convolution of the process, whoever calls it."""
