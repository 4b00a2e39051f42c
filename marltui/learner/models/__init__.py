"""Networks with one set of weights per block of agents, and the actions that they give."""
