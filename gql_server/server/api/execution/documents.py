"""Parses and validates a document, refusing early any that would make either step slow."""

import re
from array import array
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from graphql import (
    DocumentNode,
    ExecutableDefinitionNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLSchema,
    InlineFragmentNode,
    OperationDefinitionNode,
    SelectionSetNode,
    Source,
    SourceLocation,
    parse,
    specified_rules,
    validate,
)
from graphql.validation.rules import overlapping_fields_can_be_merged
from graphql.validation.validate import ValidationAbortedError
from strawberry.schema.validation_rules.maybe_null import MaybeNullValidationRule
from strawberry.schema.validation_rules.one_of import OneOfInputValidationRule

from gql_server.base.config import Limits
from gql_server.base.errors import LimitExceeded
from gql_server.server.api.execution.errors import RequestErrors

_ALIAS_CHARACTERS = 256
MAX_ERRORS = 20
# How many times limits.query_tokens a document may hold with each fragment written out wherever it is spread.
_EXPANSION = 10
_RULES = (*specified_rules, MaybeNullValidationRule, OneOfInputValidationRule)

# The library's own setting for this quadratic rule. Its default lets one document hold the event loop for a second.
overlapping_fields_can_be_merged.MAX_COMPLEXITY_BUDGET = 50_000


class _IndexedSource(Source):
    """A source with an index of its lines. graphql-core scans the whole text for each location of each error."""

    @cached_property
    def _line_starts(self) -> "array[int]":
        return array("I", [0]) + array("I", (match.end() for match in re.finditer(r"\r\n|[\n\r]", self.body)))

    def get_location(self, position: int) -> SourceLocation:
        line = bisect_right(self._line_starts, position)
        return SourceLocation(line, position + 1 - self._line_starts[line - 1])


def parse_document(query: str, limits: Limits) -> DocumentNode:
    if len(query) > limits.query_characters:
        raise LimitExceeded(
            f"The query is longer than {limits.query_characters} characters (limits.query_characters). "
            "Pass long text in variables."
        )
    try:
        document = parse(_IndexedSource(query), max_tokens=limits.query_tokens, allow_empty_selection_sets=False)
        _check_extent(document, limits)
    except RecursionError:
        raise _too_deep(limits) from None
    except GraphQLError as error:
        if error.message.endswith("tokens. Parsing aborted."):
            raise LimitExceeded(
                f"The query has more than {limits.query_tokens} tokens (limits.query_tokens)."
            ) from None
        if error.message.endswith("too deeply. Parsing aborted."):
            raise _too_deep(limits) from None
        raise RequestErrors.invalid([error]) from None
    return document


def read_document(schema: GraphQLSchema, query: str, limits: Limits) -> DocumentNode:
    document = parse_document(query, limits)
    errors = validate(schema, document, _RULES, MAX_ERRORS)
    if not errors:
        return document
    if errors[0].message == "Maximum introspection depth exceeded":
        raise LimitExceeded("The query nests introspection's lists too deeply. Use the standard introspection query.")
    if isinstance(errors[0], ValidationAbortedError):
        raise LimitExceeded("The query repeats or nests too many selections to be checked. Select each field once.")
    raise RequestErrors.invalid(errors)


def count_tokens(node: DocumentNode | ExecutableDefinitionNode) -> int:
    assert node.loc is not None
    count, token = 1, node.loc.start_token
    while token is not node.loc.end_token and token.next is not None:
        count, token = count + 1, token.next
    return count


class _Extent(NamedTuple):
    depth: int = 0
    aliases: int = 0
    tokens: int = 0


def _check_extent(document: DocumentNode, limits: Limits) -> None:
    """Measures each fragment once. Cycles and unknown fragments count as nothing: validation names them."""
    fragments = {node.name.value: node for node in document.definitions if isinstance(node, FragmentDefinitionNode)}
    measured: dict[int, _Extent] = {}

    def of_definition(definition: ExecutableDefinitionNode) -> _Extent:
        if id(definition) not in measured:
            measured[id(definition)] = _Extent()
            extent = of_selections(definition.selection_set)
            measured[id(definition)] = extent._replace(tokens=extent.tokens + count_tokens(definition))
        return measured[id(definition)]

    def of_selections(selection_set: SelectionSetNode) -> _Extent:
        depth = aliases = tokens = 0
        for node in selection_set.selections:
            inner = _Extent()
            if isinstance(node, FieldNode | InlineFragmentNode) and node.selection_set:
                inner = of_selections(node.selection_set)
            elif isinstance(node, FragmentSpreadNode) and node.name.value in fragments:
                inner = of_definition(fragments[node.name.value])
            # Introspection unwraps a type with a long chain of `ofType`, which ends by itself.
            depth = max(depth, inner.depth + (isinstance(node, FieldNode) and node.name.value != "ofType"))
            alias = node.alias if isinstance(node, FieldNode) else None
            # A response repeats it for each object, and its size counts only values.
            if alias and len(alias.value) > _ALIAS_CHARACTERS:
                raise LimitExceeded(f"An alias is longer than {_ALIAS_CHARACTERS} characters. Shorten it.")
            aliases += inner.aliases + (alias is not None)
            tokens += inner.tokens
        return _Extent(depth, aliases, tokens)

    extents = [of_definition(node) for node in document.definitions if isinstance(node, OperationDefinitionNode)]
    if any(extent.depth > limits.query_depth for extent in extents):
        raise _too_deep(limits)
    if any(extent.aliases > limits.query_aliases for extent in extents):
        raise LimitExceeded(f"The query has more than {limits.query_aliases} aliases (limits.query_aliases).")
    if sum(extent.tokens for extent in extents) > _EXPANSION * limits.query_tokens:
        raise LimitExceeded(
            f"With its fragments written out, the query has more than {_EXPANSION * limits.query_tokens} tokens "
            f"({_EXPANSION} times limits.query_tokens)."
        )


def _too_deep(limits: Limits) -> LimitExceeded:
    return LimitExceeded(f"The query is nested deeper than {limits.query_depth} (limits.query_depth).")
