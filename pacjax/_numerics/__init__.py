"""Traced numerical kernels. They trust their arguments; `pacjax._arguments` checks them."""
