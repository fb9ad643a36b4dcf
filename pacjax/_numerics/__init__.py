"""Traced numerical kernels. But for `bisect`, they trust their arguments."""
