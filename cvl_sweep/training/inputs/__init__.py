"""The store as arrays, and the batches that are assembled from them."""
