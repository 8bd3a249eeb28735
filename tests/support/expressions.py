"""Hypothesis strategies for the text of expressions, over every operator and function."""

from hypothesis import strategies as st

import jdl
from jdl.classad.functions import FUNCTIONS
from jdl.classad.operators import BINARY, UNARY

JOB = """[
    Memory = 512; Owner = "ada"; Tags = {"mpi", "ROOT", 3}; Cards = {[Cores = 8], [Cores = 64]}; 'odd name' = 7;
    Disk = [Free = 2.5; Twice = Free * 2; Up = parent.Memory];
    Need = Memory + target.Spare + Lost; Ring = Loop; Loop = Ring + 1
]"""
SITE = '[Memory = 4096; Arch = "x86_64"; Spare = Memory - target.Memory]'


def among(words):
    return st.sampled_from(words.split())


def texts(alphabet, size=6):
    return st.lists(st.sampled_from(alphabet), max_size=size).map("".join).map(jdl.literal)


def listed(items):
    return st.lists(items, max_size=4).map(lambda items: "{" + ", ".join(items) + "}")


def shaped(shapes, *parts):
    return st.builds(str.format, st.sampled_from(shapes), *parts)


INTEGERS = st.integers(-4, 70).map(str) | among("0 1 2 3600 90061 1700000000 9223372036854775807 -9223372036854775808")
REALS = among('0.0 -0.0 0.5 1.5 2.5 -3.25 .1 1e-9 1e18 1e308 real("INF") real("-INF") real("NaN")')
NUMBERS = INTEGERS | REALS | among("true false")
STRINGS = texts("aAb1 ,@") | among('"true" "FALSE" "1.5" "-2e1x" "0x1F" "70" "1+2" "Memory" "\\t\\"\\\\\\101"')
STRING_LISTS = texts(["a", "A", "b", "1", "-2", "2.5", ",", ",", " ", ";", "\t"], 8)
DELIMITERS = texts(",; a", 2)
VERSIONS = texts("00129.a")
WORDS = texts(["a", "B=", "c=1", " ", " ", "'", "''", ";", '"', "\n"])
TIMES = (
    st.builds("absTime({}, {})".format, st.integers(-(10**9), 2 * 10**9), among("0 3600 -19800"))
    | st.builds("relTime({})".format, st.integers(-200_000, 200_000) | among("0 0.5 -61.25"))
    | among('absTime(0) absTime("2024-02-29T23:59:58+01:00") absTime("20240701T1200Z") absTime("2001-09-09")')
)
NAMES = among(
    "Memory OWNER Tags Disk Need Ring Lost Arch my.Memory self.Owner target.Memory TARGET.Spare Cards"
    " Disk.Twice Disk.Up"
) | st.just("'odd name'")
PATTERNS = st.recursive(
    among(r"a b A . [ab] [^a] [[:digit:]] \d \w \s \. \b \B ^ $ \A \z \Z") | st.sampled_from(["", " "]),
    lambda inner: (
        shaped(["{}{}", "{}{}", "{}|{}"], inner, inner)
        | shaped(["({}){}", "(?:{}){}"], inner, st.just("") | among("* + ? *? +? ?? {2} {0,2} {1,2}? {2,}"))
    ),
    max_leaves=5,
).map(jdl.literal)
SUBJECTS = texts("aaabA1. \n")
OPTIONS = texts("imsxfg", 3)
RECORDS = among("[] [Cores=2] [Cores=4;Memory=1] Disk")
SCALARS = NUMBERS | STRINGS | TIMES | NAMES | among("undefined error")


def _typical_arguments():
    """For each function, arguments that get past its checks of type."""
    numbers = listed(NUMBERS | st.just("undefined"))
    condition = among("Cores Cores>4 Cores*Memory Memory Need true")
    formats = texts([*(f"%{letter}" for letter in "abcdeFHIjmMpSTUwyY%"), "%-d", " ", "x"], 3)
    table = {
        "pow quantize": [NUMBERS, NUMBERS | numbers],
        "sum avg min max": [numbers],
        "Member identicalMember": [SCALARS, listed(SCALARS)],
        "anyCompare allCompare": [among("< <= == != >= > is isnt").map(jdl.literal), numbers, NUMBERS],
        "substr": [STRINGS, INTEGERS, INTEGERS],
        "join": [STRINGS, listed(SCALARS)],
        "strcmp stricmp splitUserName splitSlotName eval": [STRINGS, STRINGS],
        "versioncmp versionLT versionLE versionEQ versionGE versionGT version_in_range": [VERSIONS] * 3,
        "split stringListSize stringListSum stringListAvg stringListMin stringListMax": [STRING_LISTS, DELIMITERS],
        "stringListMember stringListIMember": [texts("aAb 1", 2), STRING_LISTS, DELIMITERS],
        "stringListSubsetMatch stringListISubsetMatch stringListsIntersect": [STRING_LISTS, STRING_LISTS, DELIMITERS],
        "RegExp": [PATTERNS, SUBJECTS, OPTIONS],
        "regexpMember": [PATTERNS, listed(SUBJECTS | st.just("undefined")), OPTIONS],
        "stringList_regexpMember": [PATTERNS, STRING_LISTS, DELIMITERS, OPTIONS],
        "regexps replace replaceAll": [PATTERNS, SUBJECTS, texts(["<", "\\0", "\\1", "\\2", "\\"], 3), OPTIONS],
        "argsToList": [WORDS, among("1 2")],
        "listToArgs": [listed(WORDS), among("1 2")],
        "envV1ToV2 mergeEnvironment": [WORDS, WORDS],
        "absTime relTime splitTime interval": [TIMES | NUMBERS, INTEGERS],
        "formatTime": [TIMES | INTEGERS | TIMES.map("splitTime({})".format), formats],
        "unparse unresolved": [NAMES, PATTERNS],
        "evalInEachContext countMatches": [condition, listed(RECORDS) | st.just("Cards")],
        "anyMatch allMatch whichMatch": [listed(RECORDS), condition],
        " ".join(name for name in FUNCTIONS if name.startswith("get")): [TIMES],
    }
    return {name.lower(): arguments for names, arguments in table.items() for name in names.split()}


_TYPICAL = _typical_arguments()


@st.composite
def calls(draw, names, anything):
    """A call whose arguments are mostly of the right kinds."""
    function = FUNCTIONS[draw(st.sampled_from(names))]
    typical = _TYPICAL.get(function.name.lower(), [])
    count = draw(st.integers(function.least, min(function.most, 4)))
    arguments = [
        draw(typical[index] if index < len(typical) and draw(st.integers(0, 5)) < 5 else anything)
        for index in range(count)
    ]
    return f"{function.name}({', '.join(arguments)})"


def operations(inner):
    return st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from([*BINARY, "is", "isnt"]), inner),
        st.builds("{} {}".format, st.sampled_from(list(UNARY)), inner),
        st.builds("{} ? {} : {}".format, inner, inner, inner),
        shaped(["({})", "[a = {}].a", '[a = {}; b = a]["B"]', "({}).Cores"], inner),
        shaped(["({})[{}]", "{{{}, 1}}[{}]"], inner, inner),
        listed(inner),
    )


def expressions(names):
    """Expressions that call the functions of these lower-case names."""
    return st.recursive(SCALARS | RECORDS, lambda inner: operations(inner) | calls(names, inner), max_leaves=6)
