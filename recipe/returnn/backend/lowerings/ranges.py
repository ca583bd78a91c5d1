from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named
from recipe.returnn.graph.ops.ranges import RangeUpTo


@lowers(RangeUpTo)
def _range_up_to(op: RangeUpTo, context: Context, counts: Named) -> Named:
    context.bind(op.out, counts)
    return context.expand(context.range(op.out), counts.dims)
