"""The values of ClassAd expressions, alone and between two ads."""

import pytest

import jdl
from jdl import ERROR, UNDEFINED, ClassAd

OPERATORS = {
    "1 + 2 * 3 - 4": 3,
    "(1 + 2) * 3": 9,
    "-7 / 2": -3,
    "-7 % 2": -1,
    "7 / 2.0": 3.5,
    "7.5 % 2": ERROR,
    "1 / 0": ERROR,
    "1e308 * 10": ERROR,
    "9223372036854775807 + 1": -(2**63),
    "true + 1": 2,
    "-true": ERROR,
    '+"a"': ERROR,
    '"a" + "b"': ERROR,
    "1 + undefined": UNDEFINED,
    "undefined + error": ERROR,
    "6 & 3 | 8 ^ 1": 11,
    "~0": -1,
    "1 << 65": 2,
    "-8 >> 1": -4,
    "-8 >>> 60": 15,
    "1 & true": ERROR,
    '"Linux" == "LINUX"': True,
    '"a" < "B"': True,
    '"a" < 1': ERROR,
    "1 == 1.0": True,
    "1 < 2 == true": True,
    '"a" =?= "A"': False,
    "1 is 1.0": False,
    "missing IS undefined": True,
    "error isnt undefined": True,
    "1 =!= 1": False,
    "false && error": False,
    "error && false": ERROR,
    "undefined && false": False,
    "undefined && true": UNDEFINED,
    "undefined || true": True,
    "undefined || false": UNDEFINED,
    "true || error": True,
    '"a" || true': ERROR,
    "2 && 0.5": True,
    "!undefined": UNDEFINED,
    "!0": True,
    "true ? 1 : false ? 2 : 3": 1,
    "undefined ? 1 : 2": UNDEFINED,
    "undefined ?: 5": 5,
    "1 ?: 2 + 3": 4,
    "{1, {2, 3}}[1][0]": 2,
    "{1}[1]": ERROR,
    "{1}[-1]": ERROR,
    "{1}[undefined]": UNDEFINED,
    "[a = 1; b = A + 1].B": 2,
    '[a = 1]["A"]': 1,
    "[a = 1].b": UNDEFINED,
    "[a = 1; b = [c = a]].b.c": 1,
    "{[a = 1], [a = 2]}.a": [1, 2],
    "['odd name' = 1].'odd name'": 1,
    r'"tab\t\"\\\101"': 'tab\t"\\A',
}

FUNCTIONS = {
    'Member("mpi", {"ROOT", "MPI"})': True,
    'isMember({"ROOT", "MPI"}, "mpi")': True,
    'member(3, {1, "3", undefined})': False,
    "member(1, missing)": UNDEFINED,
    "member(1, 1)": ERROR,
    'stringListMember("b", "a, b,c")': True,
    'stringListMember("B", "a, b,c")': False,
    'stringListMember("a b", "c; a b", ";")': True,
    'RegExp("short$", "ce.example.org/pbs-short")': True,
    'regexp("^CE", "ce.example.org")': False,
    'regexp("^CE", "ce.example.org", "i")': True,
    'regexp("(", "a")': ERROR,
    "ifThenElse(1 < 2, 1, error)": 1,
    "ifThenElse(undefined, 1, 2)": UNDEFINED,
    "isUndefined(missing) && isError(1 / 0) && isBoolean(true) && isInteger(1) && isReal(1.0)": True,
    'isString("") && isList({}) && isClassAd([])': True,
    "isInteger(true)": False,
    'strcat("n", 4, true)': "n4true",
    'strcat("n", missing)': UNDEFINED,
    'size("abc") + size({1, 2}) + size([a = 1])': 6,
    'substr("abcdef", -2)': "ef",
    'substr("abcdef", 1, -1)': "bcde",
    'substr("abcdef", 1, 2)': "bc",
    'toUpper("aß")': "Aß",
    'toLower("AB")': "ab",
    'int("12 MB")': 12,
    "int(-1.9)": -1,
    "int(1e30)": ERROR,
    'int("many")': ERROR,
    'real("1.5")': 1.5,
    "string(12)": "12",
    "{floor(-1.5), ceiling(1.2), round(2.5), round(3.5)}": [-2, 2, 2, 4],
    "min({3, 1, 2})": 1,
    "max({1, 2.0, 3})": 3.0,
    "max({})": UNDEFINED,
    "sum({1, undefined, 2})": 3,
    'sum({"a"})': ERROR,
    "size()": ERROR,
    "noSuchFunction(1)": ERROR,
}


@pytest.mark.parametrize(("text", "expected"), (OPERATORS | FUNCTIONS).items())
def test_value(text, expected):
    assert repr(jdl.evaluate(text)) == repr(expected)  # Unlike ==, this tells 1 from 1.0 and True.


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "Memory": 512,
        "my.Memory + self.memory": 1024,
        "other.Memory": 4096,
        'TARGET["memory"]': 4096,
        "Arch": "x86_64",
        "my.Arch": UNDEFINED,
        "other.Owner": UNDEFINED,
        "other.Spare": 3584,
        "other.Welcome": True,
        "other.Disk.Left": 3584,
        "[Memory = 1; both = self.Memory + my.Memory].both": 513,
    }.items(),
)
def test_scopes(text, expected):
    job = jdl.parse('Memory = 512; Owner = "ada"')
    site = jdl.parse("""
        Memory = 4096; Arch = "x86_64"; Spare = Memory - other.Memory; Welcome = Owner == "ada";
        Disk = [Left = Memory - other.Memory]
    """)
    assert job.evaluate_expression(jdl.parse_expression(text), other=site) == expected


def test_an_ad_evaluates_only_its_own_attributes():
    assert jdl.parse("").evaluate("Rank", other=jdl.parse("Rank = 1")) is UNDEFINED


def test_no_answer_is_never_true():
    assert not UNDEFINED
    assert not ERROR


def test_cycles_are_undefined():
    assert jdl.parse("a = b + 1; b = a").evaluate("a") is UNDEFINED
    assert jdl.parse("a = other.b").evaluate("a", other=jdl.parse("b = other.a")) is UNDEFINED


@pytest.mark.parametrize("step", ["{0} + {0}", "strcat({0}, {0})", "{{{0}, {0}}}", "[x = {0} + {0}].x"])
def test_exponential_work_is_an_error(step):
    ad = jdl.parse("a0 = 1;" + "".join(f"a{n + 1} = {step.format(f'a{n}')};" for n in range(35)))
    assert ad.evaluate("a3") is not ERROR
    assert ad.evaluate("a35") is ERROR


def test_an_endless_chain_of_references_is_an_error():
    ad = jdl.parse("a0 = 1;" + "".join(f"a{n + 1} = a{n};" for n in range(2000)))
    assert ad.evaluate("a100") == 1
    assert ad.evaluate("a2000") is ERROR


def test_thousands_of_alternatives_are_not_nesting():
    text = " || ".join(f'other.Name == "site{n}"' for n in range(3000))
    ad = jdl.parse(f"Requirements = {text}")
    assert ad.evaluate("Requirements", other=ClassAd.from_values({"Name": "site2999"})) is True
    assert str(ad["Requirements"]) == text


def test_ads_from_python_values():
    ad = ClassAd.from_values({"CPUs": 4, "Tags": ["a"], "Disk": {"Free": 1.5}})
    changed = ad.with_values({"cpus": 2, "Twice": jdl.parse_expression("CPUs * 2")})
    assert str(ad) == '[CPUs = 4; Tags = {"a"}; Disk = [Free = 1.5]]'
    assert list(changed) == ["cpus", "Tags", "Disk", "Twice"]
    assert changed.evaluate("TWICE") == 4
    assert changed.evaluate("disk") == jdl.parse("free = 1.5")
    assert "TAGS" in ad
    assert ad.get("Twice") is None
    with pytest.raises(TypeError, match="NoneType"):
        ClassAd.from_values({"a": None})
