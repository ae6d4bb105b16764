"""Estimates, before it runs, how many objects an operation can return. An aliased scalar counts as an object too."""

from collections.abc import Mapping
from typing import Any

from graphql import (
    FieldNode,
    FragmentSpreadNode,
    GraphQLField,
    InlineFragmentNode,
    IntValueNode,
    ListValueNode,
    SelectionSetNode,
    VariableNode,
    get_named_type,
    get_nullable_type,
    is_list_type,
)

from gql_plan import Plan
from gql_server.server.api.execution.adapter import definition_of
from gql_server.storage.db.paging import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE

# Assumed of a list that has no page size. Execution counts the real items against the same limit.
LIST_SIZE = 5
_PAGE_ARGUMENTS = ("first", "last")


class Cost:
    __slots__ = ("_last", "_plan", "counts_matches", "pages")

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        walk = self._walk({})
        # How many fields read a page, and whether one of them counts the matches of a search.
        self.pages, self.counts_matches = walk.pages, walk.searches and walk.counts
        # With the variables that gave it its page sizes. One value, because threads share it.
        self._last = walk.objects, walk.sizes

    def estimate(self, variables: dict[str, Any]) -> int:
        objects, sizes = self._last
        if any(_size_of(variables.get(name)) != size for name, size in sizes.items()):
            walk = self._walk(variables)
            objects, _ = self._last = walk.objects, walk.sizes
        return objects

    def _walk(self, variables: dict[str, Any]) -> "_Walk":
        walk = _Walk(self._plan, variables)
        single, listed = walk.selections(self._plan.operation.selection_set, self._plan.root_type)
        walk.objects = single + LIST_SIZE * listed
        return walk


class _Walk:
    def __init__(self, plan: Plan, variables: dict[str, Any]) -> None:
        self._plan = plan
        self._variables = variables
        self._fragments: dict[str, tuple[int, int]] = {}
        self.sizes: dict[str, int | None] = {}
        self.objects = self.pages = 0
        self.searches = self.counts = False

    def selections(self, selection_set: SelectionSetNode, parent: Any) -> tuple[int, int]:
        """What is paid once, and what is paid for each item of the lists whose size the parent field decides."""
        single = listed = 0
        types = self._plan.schema.type_map
        for node in selection_set.selections:
            if isinstance(node, FieldNode):
                cost = self._field(node, parent)
            elif isinstance(node, InlineFragmentNode):
                condition = node.type_condition
                cost = self.selections(node.selection_set, types[condition.name.value] if condition else parent)
            else:
                assert isinstance(node, FragmentSpreadNode)
                if (name := node.name.value) not in self._fragments:
                    fragment = self._plan.fragments[name].definition
                    condition = fragment.type_condition
                    self._fragments[name] = self.selections(fragment.selection_set, types[condition.name.value])
                cost = self._fragments[name]
            single, listed = single + cost[0], listed + cost[1]
        return single, listed

    def _field(self, node: FieldNode, parent: Any) -> tuple[int, int]:
        if node.selection_set is None:
            self.counts |= node.name.value == "totalCount"
            return int(node.alias is not None), 0
        field = self._plan.schema.get_field(parent, node.name.value)
        assert field is not None
        single, listed = self.selections(node.selection_set, get_named_type(field.type))
        size = self._stated_size(node, field)
        if any(name in field.args for name in _PAGE_ARGUMENTS):
            self.pages += 1
            self.searches |= any(argument.name.value == "search" for argument in node.arguments or ())
            # The resolver refuses a size out of range, with a better message.
            size = min(self._page_size(node), size or MAX_PAGE_SIZE)
        own = int(node.name.value != "ofType" or node.alias is not None)
        if not is_list_type(get_nullable_type(field.type)):
            return own + single + listed * (LIST_SIZE if size is None else size), 0
        item = own + single + listed * LIST_SIZE
        return (0, item) if size is None else (item * size, 0)

    def _page_size(self, node: FieldNode) -> int:
        sizes: list[int | None] = []
        for argument in node.arguments or ():
            if argument.name.value in _PAGE_ARGUMENTS:
                if isinstance(argument.value, IntValueNode):
                    sizes.append(int(argument.value.value))
                elif isinstance(argument.value, VariableNode):
                    name = argument.value.name.value
                    sizes.append(self.sizes.setdefault(name, _size_of(self._variables.get(name))))
        size = max((size for size in sizes if isinstance(size, int)), default=DEFAULT_PAGE_SIZE)
        return max(size, 0)

    def _stated_size(self, node: FieldNode, field: GraphQLField) -> int | None:
        """Gives the size of a list whose field states it in its metadata.

        That is `list_size` for one that is always short, and `list_size_from` for one that is as long as an argument.
        """
        if not (definition := definition_of(field)):
            return {"types": len(self._plan.schema.type_map), "fields": 10}.get(node.name.value)
        metadata: Mapping[str, Any] = definition.metadata or {}
        for argument in node.arguments or ():
            if argument.name.value == metadata.get("list_size_from"):
                if isinstance(argument.value, VariableNode):
                    name = argument.value.name.value
                    return self.sizes.setdefault(name, _size_of(self._variables.get(name)))
                return len(argument.value.values) if isinstance(argument.value, ListValueNode) else 1
        return metadata.get("list_size")


def _size_of(variable: Any) -> Any:
    return len(variable) if isinstance(variable, list) else variable
