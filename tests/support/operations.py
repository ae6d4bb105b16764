"""Seeded random operations for any schema, and the comparison of two executors' results."""

import random
import zlib
from collections import defaultdict

import graphql
import orjson


class OperationWriter:
    """`value_for(parent, field, argument, rng)` gives an argument's value as JSON, or Undefined to leave it out."""

    def __init__(self, schema, value_for, seed, *, depth=4, skip=()):
        self.schema, self.value_for, self.depth, self.skip = schema, value_for, depth, skip
        self.rng = random.Random(seed)
        types_by_name = defaultdict(set)
        for type_ in schema.type_map.values():
            if graphql.is_object_type(type_) or graphql.is_interface_type(type_):
                for name, field in type_.fields.items():
                    types_by_name[name].add(str(field.type))
        self.ambiguous = {name for name, types in types_by_name.items() if len(types) > 1}

    def write(self, kind="query"):
        self.definitions, self.variables, self.fragments, self.switches = [], {}, [], []
        root = self.schema.get_root_type(graphql.OperationType(kind))
        body = self._selections(root, self.depth)
        declared = f"({', '.join(self.definitions)})" if self.definitions else ""
        fragments = (f"fragment F{n} on {type_} {text}" for n, (type_, _, text) in enumerate(self.fragments))
        return "\n".join([f"{kind} {declared} {body}", *fragments]), self.variables

    def flipped(self):
        """The last operation's variables, with its @skip and @include set anew."""
        return self.variables | {name: self.rng.random() < 0.5 for name in self.switches}

    def _selections(self, type_, depth, nesting=0):
        chosen = [self._selection(type_, depth, nesting) for _ in range(self.rng.randint(1, 4))]
        return "{ " + "\n".join(chosen) + " }"

    def _selection(self, type_, depth, nesting):
        rng = self.rng
        if nesting > 1 or rng.random() > (0.6 if graphql.is_abstract_type(type_) else 0.2):
            return self._field(type_, depth)
        overlapping = [
            other
            for other in self.schema.type_map.values()
            if graphql.is_composite_type(other) and graphql.do_types_overlap(self.schema, type_, other)
        ]
        condition = rng.choice(overlapping)
        reusable = [n for n, (on, deep, _) in enumerate(self.fragments) if on in overlapping and deep <= depth]
        match rng.randrange(4):
            case 0:
                return f"... {self._directives()} {self._selections(type_, depth, nesting + 1)}"
            case 1:
                return f"... on {condition} {self._directives()} {self._selections(condition, depth, nesting + 1)}"
            case 2 if reusable:
                return f"...F{rng.choice(reusable)} {self._directives()}"
        text = self._selections(condition, depth, nesting + 1)
        self.fragments.append((condition, depth, text))
        return f"...F{len(self.fragments) - 1} {self._directives()}"

    def _field(self, parent, depth):
        rng = self.rng
        fields = dict(getattr(parent, "fields", {}))
        if parent is self.schema.query_type:
            fields["__type"] = graphql.TypeMetaFieldDef
        names = [
            name
            for name, field in fields.items()
            if (depth > 0 or graphql.is_leaf_type(graphql.get_named_type(field.type)))
            and f"{parent}.{name}" not in self.skip
        ]
        if not names or rng.random() < 0.05:
            return rng.choice(["__typename", "typename: __typename"])
        field = fields[name := rng.choice(names)]
        passed = ", ".join(filter(None, (self._argument(parent, name, *item) for item in field.args.items())))
        text = f"{name}({passed})" if passed else name
        if passed or name in self.ambiguous or rng.random() < 0.1:
            text = f"{name.strip('_')}{zlib.crc32(f'{text}{field.type}'.encode())}: {text}"
        named = graphql.get_named_type(field.type)
        below = min(depth - 1, 1) if graphql.is_introspection_type(named) else depth - 1
        return f"{text} {self._directives()} {'' if graphql.is_leaf_type(named) else self._selections(named, below)}"

    def _argument(self, parent, field, name, argument):
        if field == "__type":
            value = self.rng.choice([*self.schema.type_map, "Missing"])
        elif name == "includeDeprecated":
            value = True
        else:
            value = self.value_for(parent.name, field, name, self.rng)
        if value is graphql.Undefined:
            return None
        literal = graphql.print_ast(graphql.value_to_literal(value, argument.type))
        match self.rng.randrange(4):
            case 0:
                return f"{name}: ${self._variable(argument.type, value)}"
            case 1:
                return f"{name}: ${self._variable(f'{argument.type} = {literal}', graphql.Undefined)}"
        return f"{name}: {literal}"

    def _directives(self):
        rng, written = self.rng, []
        for directive, keeps in (("skip", False), ("include", True)):
            if rng.random() < 0.1:
                value = keeps == (rng.random() < 0.7)
                condition = str(value).lower()
                if rng.random() < 0.7:
                    self.switches.append(self._variable("Boolean!", value))
                    condition = f"${self.switches[-1]}"
                written.append(f"@{directive}(if: {condition})")
        return " ".join(written)

    def _variable(self, declaration, value):
        name = f"v{len(self.definitions)}"
        self.definitions.append(f"${name}: {declaration}")
        if value is not graphql.Undefined:
            self.variables[name] = value
        return name


def assert_same_result(ours, theirs, describe, note):
    """For two formatted results. `describe(error)` gives what must agree besides its path.

    Where several errors can null one place, the specification lets any of them be the one reported. So of the errors
    that were passed up from a non-null field, only the places that they nulled must agree.
    """
    assert orjson.dumps(ours["data"]) == orjson.dumps(theirs["data"]), note
    assert _visible_errors(ours, describe) == _visible_errors(theirs, describe), note


def _visible_errors(result, describe):
    visible = {}
    for error in result.get("errors", ()):
        path, value, reached = error.get("path", []), result["data"], 0
        while value is not None:
            value, reached = value[path[reached]], reached + 1
        visible[tuple(path[:reached])] = describe(error) if reached == len(path) else "passed up"
    return visible
