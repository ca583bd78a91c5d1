"""Named axes and the arithmetic of their sizes."""

from recipe.returnn.dims.dim import BeamDim, Dim, batch_dim, provably_equal, provably_unequal, single_step_dim

__all__ = ["BeamDim", "Dim", "batch_dim", "provably_equal", "provably_unequal", "single_step_dim"]
