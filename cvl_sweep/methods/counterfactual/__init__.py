"""The components of CVL: densities, the exogenous variable u, and generation."""
