"""Random configs with dims, which can be built again with other names and in another order."""

from recipe.returnn.dims import Dim

SIZES = [None, None, 4, 4, 4, 4]


PLACES = {
    "one": lambda a, b, c: a,
    "list": lambda a, b, c: [a, b],
    "set": lambda a, b, c: {a, b, c},
    "keys": lambda a, b, c: {a: 1, b: [c]},
    "sum": lambda a, b, c: a + b,
    "sets": lambda a, b, c: {a * b, c + 1},
}


def random_plan(rng):
    return [(rng.choice(list(PLACES)), rng.sample(range(len(SIZES)), 3)) for _ in range(rng.randint(1, 6))]


def build(plan, rng):
    """The planned layers in a random order, with fresh dims of random names."""
    dims = [Dim(size, name=str(rng.random())) for size in SIZES]
    layers = [(f"layer{i}", PLACES[kind](*(dims[j] for j in used))) for i, (kind, used) in enumerate(plan)]
    rng.shuffle(layers)
    return dict(layers), dims
