"""Statements that are compiled once. Building and compiling one costs ten times as much as running it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Executable
from sqlalchemy.sql.compiler import SQLCompiler

_Encoder = Callable[[Any], Any] | None


class Prepared:
    """A statement with named parameters. `columns` are those that an INSERT or an UPDATE sets."""

    def __init__(self, statement: ClauseElement, columns: Sequence[str] | None = None) -> None:
        self._statement = statement
        self._columns = columns and list(columns)
        self._compiled: dict[str, tuple[str, bool, list[tuple[str, _Encoder]]]] = {}

    def render(self, dialect: Dialect, values: Mapping[str, Any]) -> tuple[str, Any]:
        """Return the SQL and the parameters, as the driver takes them."""
        if dialect.name not in self._compiled:
            self._compiled[dialect.name] = self._compile(dialect)
        sql, is_positional, parameters = self._compiled[dialect.name]
        encoded = [encode(values[name]) if encode else values[name] for name, encode in parameters]
        if is_positional:
            return sql, tuple(encoded)
        return sql, {name: value for (name, _), value in zip(parameters, encoded, strict=True)}

    def _compile(self, dialect: Dialect) -> tuple[str, bool, list[tuple[str, _Encoder]]]:
        compiled = cast(SQLCompiler, self._statement.compile(dialect=dialect, column_keys=self._columns))
        parameters: list[tuple[str, _Encoder]] = [
            (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in compiled.positiontup or compiled.bind_names.values()
        ]
        return compiled.string, compiled.positional, parameters


class Step(NamedTuple):
    """A prepared statement with its values. It touches one row, or a few."""

    statement: Prepared
    values: Mapping[str, Any]

    @property
    def size(self) -> int:
        return sum(len(value) for value in self.values.values() if isinstance(value, str | bytes))


Change = Step | Executable


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Sequence[Any] | None:
        """Fetch a row. A Step's values are the driver's own: no JSON or time is decoded."""


class Transaction:
    def __init__(self, connection: Connection, execute_sql: Callable[[str, Any], Cursor]) -> None:
        self._connection = connection
        self._dialect = connection.dialect
        self._execute_sql = execute_sql

    def execute(self, change: Change) -> Cursor:
        if isinstance(change, Step):
            return self._execute_sql(*change.statement.render(self._dialect, change.values))
        return self._connection.execute(change)


def size_of(changes: Sequence[Change]) -> int:
    """Estimate how many bytes the changes store."""
    return sum(change.size for change in changes if isinstance(change, Step))
