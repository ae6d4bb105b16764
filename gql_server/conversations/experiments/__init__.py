"""Cases, and the experiments that try a version of an agent on them."""
