"""Exact sums by group. Amounts are integers: of 64 bits if they fit, and else Python's own."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from kernelgateway_ipython.tables import numbers
from kernelgateway_ipython.tables.arrays import Array
from kernelgateway_ipython.tables.columns import Values


class Sums:
    def __init__(self) -> None:
        self.rows = np.zeros(0, np.int64)
        self._amounts, self._scale = np.zeros(0, object), 0  # they count this decimal place
        self._places = np.zeros(0, np.int64)  # of the finest term, with which a sum is written

    def add(self, factors: Sequence[Values], rows: Array, groups: Array) -> None:
        """Adds the product in each of the chosen `rows` to its group."""
        size, groups = max(len(self.rows), groups.max() + 1), groups[rows]
        scaled = [numbers.scaled(values.or_else("0")) for values in factors]
        bound = math.prod(max(1, int(abs(amounts).max())) for amounts, _ in scaled) * len(rows)
        kind = np.int64 if bound < 2**63 else object
        products, places = np.ones(len(groups), kind), np.zeros(len(groups), np.int64)
        for values, (amounts, own_places) in zip(factors, scaled, strict=True):
            products *= amounts.astype(kind).take(codes := values.codes[rows])
            places += own_places.take(codes)
        np.add.at(sums := np.zeros(size, kind), groups, products)
        own_scale = sum(int(own_places.max()) for _, own_places in scaled)
        scale, new = max(self._scale, own_scale), np.zeros(size - len(self.rows), np.int64)
        earlier = np.append(self._amounts, new.astype(object)) * 10 ** (scale - self._scale)
        self._amounts = earlier + sums.astype(object) * 10 ** (scale - own_scale)
        self._scale, self._places = scale, np.append(self._places, new)
        self.rows = np.append(self.rows, new) + np.bincount(groups, minlength=size)
        np.maximum.at(self._places, groups, places)

    def totals(self) -> list[Decimal]:
        return [
            Decimal(amount // 10 ** (self._scale - places)).scaleb(-places, numbers.EXACT)
            for amount, places in zip(self._amounts, self._places.tolist(), strict=True)
        ]
