"""Running a config. Each part imports only those below it.

| Part | Job |
|---|---|
| `main/` | The entry, `run`: it loads a config and starts its task |
| `train/`, `search/` | The tasks "train" and "search" |
| The modules here | The small tasks, and what all tasks share: data, weights and TensorFlow's start |
| `config/` | The keys of each task, and checking them |
"""

from recipe.base import former_names

__getattr__ = former_names.forwarder(__name__)
