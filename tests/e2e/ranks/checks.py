"""For programs that run on every rank. They have no pytest."""

import contextlib
import sys


@contextlib.contextmanager
def raises(kind, *words):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__}"
    assert all(word in str(caught[0]) for word in words), caught[0]


def chosen_cases(names):
    """Those on the command line, or all. Each is announced, so that a failure has a name."""
    for name in sys.argv[1:] or [name for name in names if name.startswith("case_")]:
        yield names[name]
        print(name, "passed", flush=True)
