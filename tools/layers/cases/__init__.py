"""The layers, by family. Importing a family registers its layers."""

from . import convolutions, movement, products, reductions, resampling, searching, sequential, types

__all__ = ["convolutions", "movement", "products", "reductions", "resampling", "searching", "sequential", "types"]
