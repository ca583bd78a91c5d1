"""How a `Loop` runs: as a plain while loop, with its weights' gradients deferred, on a shrinking batch, or on a GPU."""

from recipe.returnn.backend import devices
from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named
from recipe.returnn.backend.stepping.counted_loop import CountedLoop
from recipe.returnn.backend.stepping.device_loop import DeviceLoop
from recipe.returnn.backend.stepping.shrinking import ShrinkingLoop
from recipe.returnn.backend.stepping.while_loop import WhileLoop
from recipe.returnn.graph.ops.loops import Loop


@lowers(Loop)
def _loop(op: Loop, context: Context, limit: Named, *inputs: Named) -> tuple[Named, ...]:
    kind = ShrinkingLoop if ShrinkingLoop.applies_to(op, (limit, *inputs)) else WhileLoop
    kind = DeviceLoop if op.beams and devices.on_gpu() else kind
    kind = CountedLoop if context.xla else kind
    return kind(op, context, limit, dict(zip(op.captured, inputs, strict=True))).run()
