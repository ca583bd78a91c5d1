import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn.run.config.optimization import OptimizerOptions
from recipe.returnn.run.config.update_rules import SGD, Adam, AdamW, Momentum, Nadam
from recipe.returnn.run.train.optimization.optimizer import Optimizer

PLAIN = Momentum()


def weights_after_each_step(gradients, rule=PLAIN, rates=None, **options):
    """Two parameters that start at 1. Each takes one half of each gradient."""
    gradients = np.float32(gradients)
    variables = {name: tf.Variable(np.ones(gradients.shape[1] // 2, np.float32)) for name in "ab"}
    optimizer = Optimizer(variables, rule, OptimizerOptions(**options))

    @tf.function(autograph=False)
    def take(gradient, rate, step):
        halves = dict(zip("ab", tf.split(gradient, 2), strict=True))
        optimizer.step(halves, usable=tf.constant(True), learning_rate=rate, step=step)
        return tf.concat(list(variables.values()), 0)

    rates = np.float32(rates or [1] * len(gradients))
    return np.array([take(*map(tf.constant, (g, rates[n], np.int64(n)))) for n, g in enumerate(gradients)])


def reference(rule, gradients, rates):
    weights, m, v = np.ones(4), 0, 0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        if isinstance(rule, Adam):
            m, v = rule.beta1 * m + (1 - rule.beta1) * g, rule.beta2 * v + (1 - rule.beta2) * g**2
            direction = rule.beta1 * m + (1 - rule.beta1) * g if isinstance(rule, Nadam) else m
            step = rate * np.sqrt(1 - rule.beta2**t) / (1 - rule.beta1**t) * direction / (np.sqrt(v) + rule.epsilon)
            step += rate * getattr(rule, "weight_decay", 0) * weights
        else:
            inner, outer = (rate, 1) if isinstance(rule, SGD) else (1, rate)
            m = rule.momentum * m + inner * g
            step = outer * (inner * g + rule.momentum * m if rule.use_nesterov else m)
        weights = weights - step
        yield weights


@pytest.mark.parametrize(
    "rule",
    [
        Adam(),
        Adam(beta1=0.5, beta2=0.9, epsilon=0.1),
        AdamW(weight_decay=0.3),
        Nadam(),
        PLAIN,
        Momentum(momentum=0.8),
        Momentum(momentum=0.8, use_nesterov=True),
        SGD(momentum=0.8),
        SGD(momentum=0.8, use_nesterov=True),
    ],
    ids=repr,
)
def test_update_rules(rule):
    gradients, rates = np.random.default_rng(0).normal(size=(4, 4)), [0.1, 0.3, 0.2, 0.05]
    expected = list(reference(rule, gradients, rates))
    np.testing.assert_allclose(weights_after_each_step(gradients, rule, rates), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"gradient_clip": 3.5}, [3, -3.5, 0, 3.5]),
        ({"gradient_clip_norm": 6}, [3, -4, 0, 6]),
        ({"gradient_clip_global_norm": 6.5}, [1.5, -2, 0, 6]),
        ({"gradient_clip_global_norm": 14}, [3, -4, 0, 12]),
    ],
)
def test_clipping(options, expected):
    np.testing.assert_allclose(1 - weights_after_each_step([[3, -4, 0, 12]], **options)[0], expected, atol=1e-6)


def test_accumulation_updates_at_the_same_steps_every_time():
    """Pitfall: the step counter's increment raced with the read that decides on an update."""
    for _ in range(5):
        weights = weights_after_each_step([[n, n] for n in range(1, 11)], accum_grad_multiple_step=2)
        assert (1 - weights[:, 0]).tolist() == [0, 3, 3, 10, 10, 21, 21, 36, 36, 55]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_leaves_no_trace(bad):
    clean = weights_after_each_step([[1, 2], [3, -1]], Adam(), gradient_clip=2)
    spoilt = weights_after_each_step([[1, 2], [5, bad], [3, -1]], Adam(), gradient_clip=2)
    np.testing.assert_array_equal(spoilt, clean[[0, 0, 1]])
    accumulated = weights_after_each_step([[1, 2], [5, bad], [bad, 0], [bad, 0]], Adam(), accum_grad_multiple_step=2)
    np.testing.assert_array_equal(accumulated[1:], clean[[0, 0, 0]])
