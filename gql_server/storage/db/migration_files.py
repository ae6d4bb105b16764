"""Reads the files in migrations/. CONTRIBUTING.md has the rules for writing one."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
# Inside the package in a wheel, beside it in a checkout.
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"

# Runs up to a semicolon that is in no comment, string, quoted name or dollar quote.
_STATEMENT = re.compile(
    r"""(?P<comments> (?: \s | --[^\n]* | /\*.*?\*/ )*+ )
        (?P<sql> (?: --[^\n]* | /\*.*?\*/ | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$) .*? (?P=tag) | [^;] )* )""",
    re.VERBOSE | re.DOTALL,
)
_CONCURRENT = re.compile(
    r"(?P<command>(?:CREATE(?:\s+UNIQUE)?|DROP)\s+INDEX)\s+CONCURRENTLY\s+(?:IF\s+(?:NOT\s+)?EXISTS\s+)?(?P<index>\S+)",
    re.IGNORECASE,
)
_INDEXED_TABLE = re.compile(r"\sON\s+(?:ONLY\s+)?", re.IGNORECASE)
_NEW_TABLE = re.compile(
    r"CREATE\s+(?:UNLOGGED\s+|MATERIALIZED\s+)?(?:TABLE|VIEW|SEQUENCE)\s+(?:IF\s+NOT\s+EXISTS\s+)?(\w+)", re.IGNORECASE
)


@dataclass(frozen=True)
class Statement:
    sql: str
    # It is run again and again, each time with its last result as $1, until it returns NULL.
    in_batches: bool

    @property
    def concurrent_index(self) -> str | None:
        """The index that it builds or drops concurrently, which Postgres does only outside a transaction."""
        match = _CONCURRENT.match(self.sql)
        return match["index"] if match else None

    @property
    def new_table(self) -> str | None:
        """The table, view or sequence that it creates."""
        match = _NEW_TABLE.match(self.sql)
        return match[1].lower() if match else None

    def index_sql_in(self, schema: str) -> str:
        """The same CREATE INDEX, with the schema of its table named."""
        return _INDEXED_TABLE.sub(lambda on: f"{on[0]}{schema}.", self.sql, count=1)

    @property
    def transactional_sql(self) -> str:
        """The same statement without CONCURRENTLY."""
        return _CONCURRENT.sub(r"\g<command> \g<index>", self.sql)


@dataclass(frozen=True)
class Migration:
    version: int
    name: str
    statements: list[Statement]
    # Programs that lack this migration must not start once it has begun.
    incompatible: bool


def read_migrations(directory: Path = MIGRATIONS) -> list[Migration]:
    return [_parse(path.name, path.read_text(encoding="utf-8")) for path in sorted(directory.glob("*.sql"))]


@cache
def _parse(name: str, text: str) -> Migration:
    statements = [
        Statement(match["sql"], _has_directive(match["comments"], "in batches"))
        for match in _STATEMENT.finditer(text)
        if match["sql"]
    ]
    return Migration(int(name.partition("_")[0]), name, statements, _has_directive(text, "incompatible"))


def _has_directive(text: str, directive: str) -> bool:
    return f"-- migrate: {directive}" in map(str.strip, text.splitlines())
