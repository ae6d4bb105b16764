"""Prints gql_server/client/generated.py, from schema.graphql and the client's operations. `make schema` runs it.

ariadne-codegen can't be installed beside the server's graphql-core, and its models refuse the enum values and types
that a newer server adds.
"""

import subprocess
import sys
import textwrap
from pathlib import Path

import graphql
from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, OperationDefinitionNode, SelectionSetNode
from pydantic.alias_generators import to_pascal, to_snake

ROOT = Path(__file__).parent
SCALARS = {
    "ID": "str",
    "String": "str",
    "Int": "int",
    "Float": "float",
    "Boolean": "bool",
    "DateTime": "datetime",
    "JSON": "Any",
}
HEADER = '''"""Generated from operations.graphql and the schema by `make schema`. Do not edit."""

from datetime import datetime
from typing import Annotated, Any, Literal, Required, TypedDict

from pydantic import Field

from gql_server.client.model import Model, Other
'''


def docstring(text: str | None) -> list[str]:
    return textwrap.wrap(f'"""{text}"""', 112, break_on_hyphens=False) if text else []


class Generator:
    def __init__(self, schema: graphql.GraphQLSchema, document: graphql.DocumentNode) -> None:
        self.schema = schema
        self.document = document
        # By name, each after those that it uses.
        self.definitions: dict[str, str] = {}

    def module(self) -> str:
        for node in self.document.definitions:
            if isinstance(node, FragmentDefinitionNode):
                self.add_model(
                    node.name.value, self.schema.type_map[node.type_condition.name.value], node.selection_set
                )
            elif isinstance(node, OperationDefinitionNode) and node.name:
                self.add_operation(node.name.value, node)
        documents = ", ".join(to_snake(name).upper() for name in graphql.separate_operations(self.document))
        return "\n\n".join([HEADER, *self.definitions.values(), f"DOCUMENTS = [{documents}]"])

    def add_operation(self, name: str, node: OperationDefinitionNode) -> None:
        root = self.schema.get_root_type(node.operation)
        assert root
        self.add_model(name, root, node.selection_set)
        for variable in node.variable_definitions or ():
            type = graphql.get_named_type(graphql.type_from_ast(self.schema, variable.type))
            if isinstance(type, graphql.GraphQLInputObjectType):
                self.add_input(type, f"{name}Options", only_optional=True)
        source = graphql.strip_ignored_characters(graphql.print_ast(graphql.separate_operations(self.document)[name]))
        lines = "\n".join(textwrap.wrap(source, 110, break_long_words=False))
        self.definitions[f"{name} document"] = f'{to_snake(name).upper()} = """\n{lines}\n"""'

    def add_class(self, name: str, bases: str, description: str | None, body: list[str]) -> str:
        lines = "\n".join([*docstring(description), *body])
        self.definitions[name] = f"class {name}({bases}):\n{textwrap.indent(lines, '    ')}"
        return name

    def add_input(self, type: graphql.GraphQLInputObjectType, name: str, *, only_optional: bool = False) -> str:
        """With `only_optional`, the keyword arguments of a method that takes the required fields by position."""
        body = []
        for key, field in type.fields.items():
            is_required = graphql.is_required_input_field(field)
            if not (is_required and only_optional):
                annotation = self.annotation(field.type, None, "")
                body += [f"{to_snake(key)}: {f'Required[{annotation}]' if is_required else annotation}"]
                body += docstring(field.description)
        return self.add_class(name, "TypedDict, total=False", type.description, body)

    def add_model(self, name: str, type: graphql.GraphQLNamedType, selections: SelectionSetNode) -> str:
        assert isinstance(type, graphql.GraphQLObjectType | graphql.GraphQLInterfaceType)
        body = []
        for node in selections.selections:
            if isinstance(node, FieldNode) and node.name.value == "__typename":
                annotation = "str" if graphql.is_abstract_type(type) else f'Literal["{type.name}"]'
                body += [f'typename: {annotation} = Field(alias="__typename")']
            elif isinstance(node, FieldNode):
                key, field = to_snake(node.name.value), type.fields[node.name.value]
                body += [f"{key}: {self.annotation(field.type, node.selection_set, name + to_pascal(key))}"]
                body += docstring(field.description)
        return self.add_class(name, ", ".join(fragments_in(selections) or ["Model"]), type.description, body)

    def annotation(self, type: graphql.GraphQLType, selections: SelectionSetNode | None, name: str) -> str:
        """`name` is that of the class, if the selections need one of their own."""
        inner = type.of_type if isinstance(type, graphql.GraphQLNonNull) else type
        if isinstance(inner, graphql.GraphQLList):
            text = f"list[{self.annotation(inner.of_type, selections, name)}]"
        elif isinstance(inner, graphql.GraphQLEnumType):
            self.definitions[inner.name] = f"{inner.name} = Literal{list(inner.values)}"
            # A newer server may send further values.
            text = f"{inner.name} | str"
        elif isinstance(inner, graphql.GraphQLInputObjectType):
            text = self.add_input(inner, inner.name)
        elif selections:
            text = self.selected(graphql.assert_named_type(inner), selections, name)
        else:
            text = SCALARS[str(inner)]
        return text if inner is not type or text == "Any" else f"{text} | None"

    def selected(self, type: graphql.GraphQLNamedType, selections: SelectionSetNode, name: str) -> str:
        fragments = fragments_in(selections)
        if fragments and graphql.is_abstract_type(type):
            return f'Annotated[{" | ".join(fragments)} | Other, Field(union_mode="left_to_right")]'
        if fragments and len(selections.selections) == 1:
            return fragments[0]
        return self.add_model(name, type, selections)


def fragments_in(selections: SelectionSetNode) -> list[str]:
    return [node.name.value for node in selections.selections if isinstance(node, FragmentSpreadNode)]


def main() -> None:
    schema = graphql.build_schema((ROOT / "schema.graphql").read_text())
    document = graphql.parse((ROOT / "gql_server/client/operations.graphql").read_text())
    if errors := graphql.validate(schema, document):
        sys.exit("\n".join(map(str, errors)))
    module = Generator(schema, document).module()
    subprocess.run([sys.executable, "-m", "ruff", "format", "-"], input=module, text=True, check=True, cwd=ROOT)


if __name__ == "__main__":
    main()
