"""CUDA graphs, and the check that permits the fused kernels. Both fall back to eager torch."""
