"""Requests that are well typed and make no sense."""

import math

from msgspec import inspect as types

FLOATS = [math.nan, math.inf, -math.inf, -1.0, 0.0, 1e-300, 1.0, 60.0, 1e9, 1e11, 1e300]
INTEGERS = [-(1 << 63), -1, 0, 1, 1, 2, 10**9, (1 << 63) - 1, (1 << 64) - 1]
TEXTS = ["", "", "a", "a", "a", "b", "r1", "\0", "../x", "*", "x" * 300]


def absurd(kind, chance, by_name):
    """A value that keeps to the bounds that its type states, and to nothing else.

    `by_name` has the choices for some fields.
    """

    def value(kind):
        match kind:
            case types.StructType():
                fields = (each for each in kind.fields if each.required or chance.random() < likelihood(kind))
                return kind.cls(**{each.name: field(each) for each in fields})
            case types.IntType() | types.FloatType():
                values = INTEGERS if isinstance(kind, types.IntType) else FLOATS
                bounds = ((kind.ge, "__ge__"), (kind.gt, "__gt__"), (kind.le, "__le__"))
                return chance.choice(
                    [v for v in values if all(b is None or getattr(float(v), o)(b) for b, o in bounds)]
                )
            case types.StrType():
                return chance.choice([text for text in TEXTS if len(text) >= (kind.min_length or 0)])
            case types.BoolType():
                return chance.random() < 0.5
            case types.BytesType():
                return chance.randbytes(3)
            case types.EnumType():
                return chance.choice(list(kind.cls))
            case types.LiteralType():
                return chance.choice(kind.values)
            case types.UnionType():
                return value(chance.choice(kind.types))
            case types.TupleType():
                return tuple(map(value, kind.item_types))
            case types.ListType() | types.VarTupleType():
                return [value(kind.item_type) for _ in range(chance.randint(kind.min_length or 0, 2))]
            case types.DictType():
                return {value(kind.key_type): value(kind.value_type) for _ in range(chance.randint(0, 2))}
            case types.Metadata():
                return value(kind.type)
        return None

    def likelihood(kind):
        """A large struct has few odd fields, or every one would be refused."""
        return min(0.5, 3 / len(kind.fields))

    def field(each):
        return chance.choice(by_name[each.name]) if each.name in by_name else value(each.type)

    return value(kind)
