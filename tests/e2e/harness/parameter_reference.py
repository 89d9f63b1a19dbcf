"""The parameter server's arithmetic as the textbooks give it, in float64, and without shards."""

import numpy as np

SGD, ADAM, LAZY_ADAM, FTRL = 1, 2, 3, 4
DEFAULTS = {"kind": SGD, "momentum": 0, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
DEFAULTS |= {"l1": 0, "l2": 0, "initial_accumulator": 0.1}


def splitmix(number):
    number = (number + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        number = (number ^ (number >> shift)) * factor % 2**64
    return number ^ (number >> 31)


def shard_of(row):
    return splitmix(row) >> 58


class Row:
    def __init__(self, weights, options):
        self.weights = np.array(weights, np.float64)
        self.options = options
        self.first = np.zeros_like(self.weights)
        self.second = self.first + (options["kind"] == FTRL) * options["initial_accumulator"]

    def update(self, gradient, number, rate):
        options = self.options
        rate = rate or options["learning_rate"]
        if options["kind"] == SGD:
            self.first = options["momentum"] * self.first + gradient
            self.weights -= rate * self.first
        elif options["kind"] == FTRL:
            grown = self.second + gradient**2
            self.first += gradient - (np.sqrt(grown) - np.sqrt(self.second)) / rate * self.weights
            self.second = grown
            shrunk = np.sign(self.first) * np.maximum(np.abs(self.first) - options["l1"], 0)
            self.weights = -shrunk / (np.sqrt(grown) / rate + 2 * options["l2"])
        else:
            beta1, beta2 = options["beta1"], options["beta2"]
            self.first = beta1 * self.first + (1 - beta1) * gradient
            self.second = beta2 * self.second + (1 - beta2) * gradient**2
            mean, square = self.first / (1 - beta1**number), self.second / (1 - beta2**number)
            self.weights -= rate * mean / (np.sqrt(square) + options["epsilon"])


class Dense:
    def __init__(self, weights, **optimizer):
        self.row = Row(weights, DEFAULTS | optimizer)
        self.updates = 0

    def step(self, gradients, workers, rate=0):
        self.updates += 1
        self.row.update(np.sum(gradients, 0, np.float64) / workers, self.updates, rate)


class Table:
    def __init__(self, width, seed=0, init_scale=0, rows=0, **optimizer):
        self.shape = (rows, width)
        self.seed = seed
        self.scale = init_scale
        self.options = DEFAULTS | optimizer
        self.rows = {}
        self.updates = 0

    def row(self, number):
        if number not in self.rows:
            origin = splitmix(splitmix(self.seed) ^ number)
            draws = np.array([splitmix(origin + i) >> 40 for i in range(self.shape[1])])
            self.rows[number] = Row(self.scale * (draws / 2**23 - 1), self.options)
        return self.rows[number]

    def look_up(self, ids):
        return np.array([self.row(number).weights for number in ids])

    def step(self, gradients, workers, rate=0):
        self.updates += 1
        sums = dict.fromkeys(self.rows, 0) if self.options["kind"] == ADAM else {}
        for ids, values in gradients:
            for number, row in zip(ids, values.astype(np.float64), strict=True):
                sums[number] = sums.get(number, 0) + row
        for number, total in sums.items():
            self.row(number).update(total / workers, self.updates, rate)


def step(model, pushes, rate=0):
    """Applies one step. Each push, like the model, is a dict by name."""
    for name, tensor in model.items():
        if gradients := [push[name] for push in pushes if name in push]:
            tensor.step(gradients, len(pushes), rate)
