"""State priors, by which a hybrid model's posteriors are divided. Their file has a natural logarithm on each line."""

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_text

# A state below this share of the mean prior was hardly ever trained, so its posterior is noise.
_UNTRAINED = 1e-3


def read_priors(path: FilePath, num_labels: int) -> np.ndarray:
    """The log priors. An untrained state gets the mean prior, since dividing by its own would make it win anywhere."""
    try:
        priors = np.array(read_text(path).split(), np.float64)
    except ValueError as error:
        raise DataError(f"{path} is not a file of log priors: {error}") from None
    if len(priors) != num_labels or not np.all(priors <= 0):
        raise DataError(f"{path} must have {num_labels} log priors, none above 0, but has {len(priors)} numbers")
    mean = -np.log(num_labels)
    return np.where(priors < mean + np.log(_UNTRAINED), mean, priors).astype(np.float32)
