"""From gradients to new weights: accumulation, clipping and the update rule, on TensorFlow's fused ops."""

from collections.abc import Callable, Mapping
from zlib import crc32

import numpy as np
import tensorflow as tf

from recipe.returnn.run.config.optimization import OptimizerOptions, ParamGroup
from recipe.returnn.run.config.update_rules import SGD, Adam, AdamW, Momentum, Nadam, UpdateRule

Tensors = Mapping[str, tf.Tensor]


class Optimizer:
    """Updates variables from their gradients, and holds the state that this needs, such as Adam's moments.

    Args:
        variables: The trainable variables, by name.
        rule: The update rule.
        options: The keys for accumulation, noise, clipping and parameter groups.
        seed: Seeds the gradient noise.
    """

    def __init__(
        self, variables: Mapping[str, tf.Variable], rule: UpdateRule, options: OptimizerOptions, seed: int = 0
    ) -> None:
        self.variables, self._seed = variables, seed
        self._rule, self.adds_noise = rule, bool(options.gradient_noise)
        self._options, self._groups = options, options.groups_by_param(variables)
        self._interval = max(1, options.accum_grad_multiple_step)
        slots = ["m", "v"] if isinstance(rule, Adam) else ["velocity"] if rule.momentum else []
        counters = ["updates"]
        if self._interval > 1:
            slots.append("accumulated")
            counters.append("accumulated_batches")
        self._state = {name: tf.Variable(0, dtype=tf.int64, trainable=False) for name in counters}
        for slot in slots:
            for name, variable in variables.items():
                zeros = np.zeros(variable.shape, variable.dtype.as_numpy_dtype)
                self._state[f"{slot}/{name}"] = tf.Variable(zeros, trainable=False)

    @property
    def state_variables(self) -> list[tf.Variable]:
        return list(self._state.values())

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self._state.items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> bool:
        """Returns False, and changes nothing, if the state is another optimiser's or for other parameters."""
        if not state.keys() >= {name for name in self._state if not name.startswith("accumulated")}:
            return False
        for name in self._state.keys() & state.keys():
            self._state[name].assign(state[name])
        return True

    def step(self, gradients: Tensors, *, usable: tf.Tensor, learning_rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """Takes one batch's gradients, unless they aren't finite or `usable` is false. Returns whether it did.

        `step` counts batches from 0. It is an argument and no variable, so nothing can race with its increment.
        """
        norm = _global_norm(gradients)
        usable = tf.logical_and(usable, tf.math.is_finite(norm))
        if self._interval == 1:
            only_if(usable, lambda: self._update(gradients, norm, learning_rate, step))
            return usable

        sums = {name: self._state[f"accumulated/{name}"] for name in gradients}
        batches = self._state["accumulated_batches"]

        def accumulate() -> None:
            batches.assign_add(1)
            for name, gradient in gradients.items():
                sums[name].assign_add(gradient)

        def update() -> None:
            totals = {name: variable.read_value() for name, variable in sums.items()}
            self._update(totals, _global_norm(totals), learning_rate, step)
            for variable in (batches, *sums.values()):
                variable.assign(tf.zeros(variable.shape, variable.dtype))

        only_if(usable, accumulate)
        only_if(tf.logical_and(tf.equal((step + 1) % self._interval, 0), batches > 0), update)
        return usable

    def _update(self, gradients: Tensors, norm: tf.Tensor, learning_rate: tf.Tensor, step: tf.Tensor) -> None:
        count = tf.cast(self._state["updates"].assign_add(1), tf.float32)
        rule = self._rule

        def applier(group: ParamGroup | None) -> Callable[[str, tf.Tensor], None]:
            rate = learning_rate if group is None else learning_rate * group.learning_rate_scale
            if not isinstance(rule, Adam):
                return self._sgd(rule, rate)
            decay = rule.weight_decay if isinstance(rule, AdamW) else 0.0
            return self._adam(
                rule, rate, count, decay if not group or group.weight_decay is None else group.weight_decay
            )

        appliers = {id(group): applier(group) for group in (None, *self._options.param_groups)}
        for name, gradient in self._clipped(self._noisy(gradients, step), norm).items():
            appliers[id(self._groups.get(name))](name, gradient)

    def _noisy(self, gradients: Tensors, step: tf.Tensor) -> Tensors:
        if not (stddev := self._options.gradient_noise):
            return gradients

        def noise(name: str) -> tf.Tensor:
            key = tf.constant(crc32(f"{self._seed}/{name}".encode()), tf.int64)
            seed = tf.stack([key, tf.cast(step, tf.int64)])
            return tf.random.stateless_truncated_normal(self.variables[name].shape, seed, stddev=stddev)

        return {name: gradient + noise(name) for name, gradient in gradients.items()}

    def _clipped(self, gradients: Tensors, norm: tf.Tensor) -> Tensors:
        """As in RETURNN, the global norm is that from before noise and the other kinds of clipping."""
        if limit := self._options.gradient_clip:
            gradients = {name: tf.clip_by_value(gradient, -limit, limit) for name, gradient in gradients.items()}
        if limit := self._options.gradient_clip_norm:
            gradients = {name: tf.clip_by_norm(gradient, limit) for name, gradient in gradients.items()}
        if limit := self._options.gradient_clip_global_norm:
            scale = limit / tf.maximum(norm, limit)
            gradients = {name: gradient * scale for name, gradient in gradients.items()}
        return gradients

    def _adam(
        self, rule: Adam, learning_rate: tf.Tensor, count: tf.Tensor, weight_decay: float
    ) -> Callable[[str, tf.Tensor], None]:
        beta1, beta2, epsilon = map(tf.constant, (rule.beta1, rule.beta2, rule.epsilon))
        beta1_power, beta2_power = beta1**count, beta2**count
        decay = learning_rate * weight_decay if weight_decay else None

        def apply(name: str, gradient: tf.Tensor) -> None:
            variable = self.variables[name]
            if decay is not None:
                variable.assign_sub(variable * decay, read_value=False)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self._state[f"m/{name}"].handle,
                v=self._state[f"v/{name}"].handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=learning_rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=epsilon,
                grad=gradient,
                use_nesterov=isinstance(rule, Nadam),
            )

        return apply

    def _sgd(self, rule: Momentum, learning_rate: tf.Tensor) -> Callable[[str, tf.Tensor], None]:
        fused = tf.raw_ops.ResourceApplyKerasMomentum if isinstance(rule, SGD) else tf.raw_ops.ResourceApplyMomentum

        def apply(name: str, gradient: tf.Tensor) -> None:
            handle = self.variables[name].handle
            if not rule.momentum:
                tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=learning_rate, delta=gradient)
                return
            fused(
                var=handle,
                accum=self._state[f"velocity/{name}"].handle,
                lr=learning_rate,
                grad=gradient,
                momentum=rule.momentum,
                use_nesterov=rule.use_nesterov,
            )

        return apply


def only_if(condition: tf.Tensor, action: Callable[[], None]) -> None:
    tf.cond(condition, action, lambda: None)


def _global_norm(gradients: Tensors) -> tf.Tensor:
    return tf.sqrt(2 * tf.reduce_sum(tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients.values()])))
