"""How a random graph grows, in either format."""

from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class Tensor:
    name: object
    shape: tuple
    scale: float = 0.0
    zero: int = 0
    used: bool = False


class Graph:
    """What both formats share: growing a graph from a pool of rank-4 tensors."""

    def __init__(self, rng, on_host):
        self.rng = rng
        self.style = self.pick("small", "small", "small", "long", "thick", *["large"] * 2 * on_host)
        self.large = self.style != "small"
        self.plain = self.chance(0.5)  # only what can run row by row
        self.wild = self.chance(0.3)  # scales far apart, saturated weights and huge biases
        self.most = 1.2e6 if self.style == "large" else 1.2e5 if self.large else 4e4
        self.pool, self.inputs, self.ends, self.story = [], [], [], []
        self.batch = 1 if self.plain else self.pick(1, 1, 1, 2, 3)

    def pick(self, *choices):
        return choices[int(self.rng.integers(len(choices)))]

    def chance(self, share):
        return self.rng.random() < share

    def pair(self, *choices):
        first = self.pick(*choices)
        return first, first if self.chance(0.7) else self.pick(*choices)

    def channels(self):
        if self.style == "thick":
            return self.pick(8, 64, 100, 129, 256, 260, 515)
        return (
            self.pick(3, 8, 16, 17, 24, 32, 40) if self.large else self.pick(1, 2, 3, 4, 5, 8, 12, 13, 16, 24, 32, 35)
        )

    def size(self):
        if self.style == "long":
            return (self.pick(1, 2, 5), self.pick(257, 640, 1030, 2100))[:: self.pick(1, 1, -1)]
        if self.style == "thick":
            return self.pair(1, 2, 4, 7, 9)
        return self.pair(61, 80, 97, 128) if self.large else self.pair(3, 7, 9, 12, 16, 19, 23, 30)

    def groups_and_filters(self, channels, kernel):
        form = self.rng.random()
        if form < 0.3 or channels * np.prod(kernel) > 2500:
            return channels, channels * (self.pick(1, 1, 1, 2, 3, 4) if channels <= 16 else 1)
        if form < 0.42:
            groups = self.pick(*[g for g in (1, 2, 3, 4, 8) if channels % g == 0])
            return groups, self.pick(channels, groups * self.pick(1, 2, 4, 5))
        return 1, channels if self.chance(0.4) and channels <= 40 else self.channels()

    def weights(self, filters, *rest):
        """Of unit gain; now and then with dead filters or dead input channels, as training leaves them."""
        values = self.rng.normal(0, 1.2 / np.sqrt(np.prod(rest)), (filters, *rest))
        if self.chance(0.25):
            values[self.rng.random(filters) < 0.6] = 0
        if self.chance(0.15):
            values[:, self.rng.random(rest[0]) < 0.5] = 0
        return values

    def like(self, x, free=None):
        """Another tensor (or x itself) whose shape is x's on every axis but `free`."""
        fits = [
            t
            for t in self.pool
            if all(a == b or k == free for k, (a, b) in enumerate(zip(t.shape, x.shape, strict=False)))
        ]
        others = [t for t in fits if t is not x]
        return self.pick(*(others if others and self.chance(0.85) else fits))

    def grow(self):
        self.pool.append(self.image(*self.size(), self.channels()))
        steps = self.steps()
        wanted = int(self.rng.integers(4, 9 if self.large else 13))
        for _ in range(200):
            if len(self.story) >= wanted:
                break
            x = self.pool[-1] if self.chance(0.8) else self.pick(*self.pool)
            step = self.pick(*steps)
            if np.prod(x.shape) > self.most and step not in (self.pooling, self.conv):
                continue
            if (y := step(x)) is not None:
                self.pool.append(y)
                self.story.append(f"{step.__name__}{list(y.shape)}")
        if self.chance(0.3):
            self.ends.append(self.classifier(self.pool[-1]))
        made = [t for t in self.pool if t not in self.inputs]
        outputs = self.ends + [t for t in made if not t.used or self.chance(0.08)]
        return [outputs[k] for k in self.rng.permutation(len(outputs))]

    def steps(self):
        streaming = [self.conv] * 8 + [self.binary] * 4 + [self.activation] * 2 + [self.pooling] * 2 + [self.concat] * 2
        return streaming + (
            [self.pad] if self.plain else [self.pad, self.resize, self.cut, self.shuffle, self.excite, self.deconv] * 2
        )
