"""From two passes over as many tokens, in sequences of two lengths, to amounts at any size.

What is the same in both grows with the tokens, and what differs grows with their pairs.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from autotune._trace.ledger import Node, Section, Storage, Tally
from autotune._trace.passes import Pass

Growth = list[float]  # fixed, and for each position, token, and pair of tokens in a sequence
_SUMS = ("kept", "kept_frozen", "kept_autocast", "forward_traffic", "backward_traffic", "products")


def is_kept_frozen(storage: Storage, nodes: dict[int, Node]) -> bool:
    savers = (nodes.get(number) for number in storage.savers)
    return not storage.data or not all(node is not None and node.weighted for node in savers)


def _autocast_bytes(storage: Storage, nodes: dict[int, Node]) -> int:
    """A tensor that autocast finds in fp32 is kept so, or as a 16-bit copy for each product."""
    if not (storage.wide and storage.narrow):
        return storage.size
    casts = [number in nodes and nodes[number].casts for number in set(storage.savers)]
    return storage.size * (sum(casts) + (0 if all(casts) else 2))


@dataclass
class Measured:
    """A section at one size."""

    section: Section
    amounts: Counter[Tally]
    # By pass and stretch, the most bytes above those kept: of all, and of what tp leaves whole.
    peaks: dict[tuple[bool, int], tuple[int, int]]
    fixed_peak: int


def measure(done: Pass, section: Section) -> Measured:
    nodes, amounts = done.recorder.nodes, Counter(section.amounts)
    for storage in section.kept:
        if storage.core:
            continue
        sizes = {
            "kept": storage.size,
            "kept_frozen": storage.size if is_kept_frozen(storage, nodes) else 0,
            "kept_autocast": _autocast_bytes(storage, nodes),
        }
        for name, size in sizes.items():
            amounts[Tally(name, storage.grows, storage.split)] += size

    # Beside its own tensors, a section holds its input, or its output's gradient.
    kept = [each for each in section.kept if each.grows]
    every = done.stream - sum(each.size for each in kept)
    whole = done.stream - sum(each.size for each in kept if not each.split)
    peaks: dict[tuple[bool, int], tuple[int, int]] = {}
    fixed_peak = 0
    for storage, node, backward in done.recorder.events:
        if storage.owner is not section:
            continue
        if not storage.grows:
            fixed_peak = max(fixed_peak, 0 if storage.savers else storage.size)
            continue
        change = -storage.size if node is None else storage.size
        every, whole = every + change, whole + (0 if storage.split else change)
        if node is not None and node.section is section:
            before = peaks.get((backward, node.stretch), (every, whole))
            peaks[backward, node.stretch] = max(before[0], every), max(before[1], whole)
    return Measured(section, amounts, peaks, fixed_peak)


def _rounded(growth: Growth) -> Growth:
    terms = [round(max(0, term), 4) for term in growth]
    return [int(term) if term == int(term) else term for term in terms]


class Fit:
    """`short` has sequences of `length` / 2, and `long` of `length`."""

    def __init__(self, short: Measured, long: Measured, tokens: int, length: int) -> None:
        self._both, self._tokens, self._length = (short, long), tokens, length
        # A state for each chunk but the first also differs a little, and must not pass for pairs.
        before = short.section.sites
        self._has_pairs = any(
            size > 1.5 * before[site] > 0 for site, size in long.section.sites.items()
        )

    def _terms(self, short: float, long: float, pairs: bool) -> Growth:
        pair = max(0, long - short) / (self._tokens * self._length / 2) if pairs else 0
        return [long / self._tokens - pair * self._length, pair]

    def _sum(self, name: str, splits: tuple[bool, ...]) -> Growth:
        def total(measured: Measured, grows: bool) -> int:
            return sum(measured.amounts[Tally(name, grows, split)] for split in splits)

        short, long = self._both
        # The gradient of each step's slice of a sequence is as large as all of it.
        pairs = self._has_pairs or (name == "backward_traffic" and self.loop_kernels() > 0)
        position = min(max(0, total(long, False) - total(short, False)) * 2, total(long, False))
        fixed = [total(long, False) - position, position / self._length]
        return [*fixed, *self._terms(total(short, True), total(long, True), pairs)]

    def _peak(self, backward: bool, part: int) -> Growth:
        """No stretch between two matrices needs more, at any size."""
        short, long = self._both
        most = [0.0, 0.0]
        for key, sizes in long.peaks.items():
            if key[0] == backward:
                terms = self._terms(short.peaks.get(key, sizes)[part], sizes[part], self._has_pairs)
                most = [max(pair) for pair in zip(most, terms, strict=True)]
        return [long.fixed_peak, 0, *most]

    def loop_kernels(self) -> float:
        short, long = (each.section.kernels for each in self._both)
        return round(max(0, long - short) * 2 / self._length, 4)

    def kernels(self) -> float:
        return round(max(0, self._both[1].section.kernels - self.loop_kernels() * self._length))

    def has_fp32_products(self) -> bool:
        return 2 * sum(self._sum("fp32_products", (False, True))[2:]) > sum(
            self._sum("products", (False, True))[2:]
        )

    def work(self, splits: bool) -> dict[str, dict[str, Growth]]:
        """The keys `work` and `split` of a block."""
        found: dict[str, dict[str, Growth]] = defaultdict(dict)
        for name in _SUMS:
            found["work"][name] = self._sum(name, (False, True))
            found["split"][name] = self._sum(name, (True,))
        for name, backward in (("forward_peak", False), ("backward_peak", True)):
            every = self._peak(backward, 0)
            whole = self._peak(backward, 1) if splits else every
            found["work"][name] = [max(pair) for pair in zip(every, whole, strict=True)]
            found["split"][name] = [a - b for a, b in zip(every, whole, strict=True)]
        return {
            key: {name: _rounded(each) for name, each in amounts.items() if any(_rounded(each))}
            for key, amounts in found.items()
            if splits or key == "work"
        }
