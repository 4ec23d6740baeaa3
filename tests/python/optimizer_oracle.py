"""The sparse optimizers' formulas, a row at a time."""

import numpy as np

f32 = np.float32

CASES = [
    ("sgd", {}),
    ("sgd", {"weight_decay": 0.1}),
    ("adagrad", {"weight_decay": 0.01, "epsilon": 1e-3}),
    ("rmsprop", {"alpha": 0.8}),
    ("adam", {}),
    ("adam", {"beta1": 0.5, "beta2": 0.75, "weight_decay": 0.1}),
    ("adam", {"adam_w": 1, "weight_decay": 0.1}),
]


class Oracle:
    def __init__(self, weight, kind, options):
        self.kind = kind
        defaults = {"epsilon": 1e-8, "alpha": 0.99, "beta1": 0.9, "beta2": 0.999}
        given = {"weight_decay": 0, "adam_w": 0} | defaults | options
        self.options = {name: f32(value) for name, value in given.items()}
        names = {"sgd": [], "adagrad": ["state_sum"], "rmsprop": ["v"], "adam": ["m", "v"]}[kind]
        self.tables = {"weight": weight.copy()} | {n: np.zeros(weight.shape, f32) for n in names}
        if kind == "adam":
            self.tables["beta12t"] = np.ones((len(weight), 2), f32)

    def step(self, lookups_of_ranks, lr):
        """Each rank has a list of (ids, gradients)."""
        totals = _summed(pair for own in lookups_of_ranks for pair in _summed(_pairs(own)).items())
        for row, gradient in totals.items():
            self._update(row, gradient, f32(lr))

    def _update(self, row, g, lr):
        o, t = self.options, self.tables
        w = t["weight"][row].astype(f32)
        if o["adam_w"] > 0.5:
            w = w - lr * o["weight_decay"] * w
        else:
            g = g + o["weight_decay"] * w
        if self.kind == "sgd":
            w = w - lr * g
        elif self.kind == "adagrad":
            t["state_sum"][row] += g * g
            w = w - lr * g / (np.sqrt(t["state_sum"][row]) + o["epsilon"])
        elif self.kind == "rmsprop":
            t["v"][row] = o["alpha"] * t["v"][row] + (f32(1) - o["alpha"]) * (g * g)
            w = w - lr * g / (np.sqrt(t["v"][row]) + o["epsilon"])
        else:
            t["beta12t"][row] *= [o["beta1"], o["beta2"]]
            rest1, rest2 = 1 - t["beta12t"][row]
            t["m"][row] = o["beta1"] * t["m"][row] + (f32(1) - o["beta1"]) * g
            t["v"][row] = o["beta2"] * t["v"][row] + (f32(1) - o["beta2"]) * (g * g)
            w = w - lr * (t["m"][row] / rest1) / (np.sqrt(t["v"][row] / rest2) + o["epsilon"])
        t["weight"][row] = w


def _pairs(lookups):
    return (pair for ids, rows in lookups for pair in zip(ids.tolist(), rows, strict=True))


def _summed(pairs):
    sums = {}
    for row, gradient in pairs:
        sums[row] = sums[row] + gradient if row in sums else gradient
    return sums
