"""Replaces each run of nodes that foldspar can run by a call of one segment.

Views never cross into or out of a segment: each side takes them again from the tensor that they view. So
what PyTorch expects to alias does, and foldspar sees a transposed weight as that weight.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence

from torch.fx import Graph, GraphModule, Node

from .segment import Segment
from .support import Runner, is_item, runner


class _Partition:
    def __init__(self, graph: Graph, weights: Sequence[int], device: str) -> None:
        self.device = device
        placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        self.weights = {placeholders[at] for at in weights}
        self.places = {node: at for at, node in enumerate(graph.nodes)}
        self.runners: dict[Node, Runner] = {}
        # The node whose result each is, so that an item stays with its tuple.
        self.makers: dict[Node, Node] = {}
        for node in graph.nodes:
            self.makers[node] = self.makers[node.args[0]] if is_item(node) else node
            self.runners[node] = self.runners[self.makers[node]] if is_item(node) else runner(node)
        self.outer = Graph()
        self.copies: dict[Node, Node] = {}

    def build(self) -> Graph:
        fixed = [node for node, who in self.runners.items() if who is not Runner.EITHER]
        fixed.sort(key=lambda node: self.places[self.makers[node]])
        # Constants need nothing, so they need not interrupt a run.
        fixed.sort(key=lambda node: node.op not in ("placeholder", "get_attr"))
        for who, nodes in itertools.groupby(fixed, self.runners.__getitem__):
            if who is Runner.FOLDSPAR:
                self._add_segment(set(nodes))
            else:
                for node in nodes:
                    self._add([node, *self._views([node])])
        return self.outer

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in sorted((node for node in nodes if node not in self.copies), key=self.places.__getitem__):
            self.copies[node] = self.outer.node_copy(node, self.copies.__getitem__)

    def _views(self, nodes: Iterable[Node]) -> set[Node]:
        """The free nodes through which `nodes` read others."""
        found, unvisited = set(), list(nodes)
        while unvisited:
            for source in unvisited.pop().all_input_nodes:
                if self.runners[source] is Runner.EITHER and source not in found:
                    found.add(source)
                    unvisited.append(source)
        return found

    def _add_segment(self, members: set[Node]) -> None:
        body = sorted(members | self._views(members), key=self.places.__getitem__)
        inside = set(body)
        sources = dict.fromkeys(s for node in body for s in node.all_input_nodes if s not in inside)
        inputs = sorted(sources, key=lambda node: node not in self.weights)
        outputs = [node for node in body if node in members and self._leaves(node, members)]
        inner, copies = Graph(), {}
        for node in inputs:
            copies[node] = inner.placeholder(node.name)
        for node in body:
            copies[node] = inner.node_copy(node, copies.__getitem__)
        inner.output([copies[node] for node in outputs])
        segment = Segment(inner, sum(node in self.weights for node in inputs), self.device)
        call = self.outer.call_function(segment.function(), tuple(self.copies[node] for node in inputs))
        for at, node in enumerate(outputs):
            self.copies[node] = self.outer.call_function(operator.getitem, (call, at))

    def _leaves(self, node: Node, members: set[Node]) -> bool:
        """Whether anything but `members` reads `node`, or a view of it."""
        seen, unvisited = set(), [node]
        while unvisited:
            for user in unvisited.pop().users:
                if self.runners[user] is not Runner.EITHER and user not in members:
                    return True
                if self.runners[user] is Runner.EITHER and user not in seen:
                    seen.add(user)
                    unvisited.append(user)
        return False


def partition(module: GraphModule, weights: Sequence[int], device: str) -> GraphModule:
    """`module`, with foldspar running what it can on `device`. The inputs at `weights` seldom change."""
    return GraphModule(module, _Partition(module.graph, weights, device).build())
