"""Compiles a validated GraphQL operation into Python that is specialised for it. Depends on graphql-core alone.

A plan gives the data and errors of `graphql.execute`, with these differences:

- Awaitables are resolved a level at a time. Where several errors would null the same place, the one that is reported
  can therefore be another.
- `resolve_type` and `is_type_of` are synchronous, and `is_type_of` is asked only about a value of an abstract type.
- Middleware is left to the bindings. There is no `@defer` or `@stream`, and a list is never an async iterable.
"""

from gql_plan.bindings import Attribute, Binding, Bindings, Call, Resolver, Supplied, has_custom_directive
from gql_plan.execution import Deferred, Execution, Finished, InvalidArguments, Place, ResultTooLarge
from gql_plan.info import ResolveInfo
from gql_plan.plan import Convert, Plan, Result
from gql_plan.shapes import AbstractShape, Field, LeafShape, ListShape, ObjectShape, Shape

__all__ = [
    "AbstractShape",
    "Attribute",
    "Binding",
    "Bindings",
    "Call",
    "Convert",
    "Deferred",
    "Execution",
    "Field",
    "Finished",
    "InvalidArguments",
    "LeafShape",
    "ListShape",
    "ObjectShape",
    "Place",
    "Plan",
    "ResolveInfo",
    "Resolver",
    "Result",
    "ResultTooLarge",
    "Shape",
    "Supplied",
    "has_custom_directive",
]
