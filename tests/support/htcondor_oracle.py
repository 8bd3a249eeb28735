"""A program that answers each line of JSON, [ad, other ad, expression], with what HTCondor makes of the expression.

It runs apart from the tests because loading `htcondor2`, which adds the daemons' functions, changes `classad2` for
the whole process, and because some expressions crash it.
"""

import json
import sys

import classad2
import htcondor2  # noqa: F401


def describe(text, ads):
    """A value as plain data that keeps its type. HTCondor's lists are lazy, so each item is asked for."""

    def ask(text):
        return classad2.ExprTree(text).eval(*ads)

    if ask(f"isAbsTime({text})") is True:
        return {"instant": ask(f"int({text})"), "zone": ask(f"splitTime({text}).Offset")}
    if ask(f"isList({text})") is True:
        return [describe(f"({text})[{index}]", ads) for index in range(ask(f"size({text})"))]
    value = ask(text)
    if isinstance(value, classad2.ClassAd):
        return {"record": sorted(name.lower() for name in value)}
    if isinstance(value, classad2.Value):
        return value.name.upper()
    return {"length": repr(value + 0.0)} if ask(f"isRelTime({text})") is True else repr(value)


if __name__ == "__main__":
    for line in sys.stdin:
        *ads, text = json.loads(line)
        try:
            answer = describe(text, [classad2.ClassAd(ad) for ad in ads])
        except (classad2.ClassAdException, UnicodeDecodeError):
            answer = "REFUSED"
        print(json.dumps(answer), flush=True)
