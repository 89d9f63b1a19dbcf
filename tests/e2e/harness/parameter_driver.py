"""Python's end of tests/parameters/worker.c."""

import itertools
import json

import numpy as np

from harness import STEPS_LOST

_serials = itertools.count()


def words(**fields):
    return " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)


class Worker:
    """Drives one worker, whose process has `tell` and `line`. A gradient is an array, or for a
    table (ids, array)."""

    def __init__(self, process, directory):
        self.process = process
        self.directory = directory

    def path(self):
        return self.directory / f"array.{next(_serials)}"

    def save(self, array, dtype):
        if array is None or isinstance(array, str):
            return array
        np.array(array, dtype).tofile(path := self.path())
        return path

    def give(self, name, values=None, ids=None, **fields):
        arrays = {"values": self.save(values, "<f4"), "ids": self.save(ids, "<u8")}
        self.process.tell(f"with {words(name=name, **arrays, **fields)}")
        return self

    def begin(self, verb, **fields):
        self.process.tell(f"{verb} {words(**fields)}")
        return self

    def answer(self):
        return json.loads(self.process.line())

    def succeed(self):
        answer = self.answer()
        assert answer["status"] == "OK", answer
        return answer

    def fail(self, status, *parts):
        answer = self.answer()
        assert answer["status"] == status, answer
        assert all(part in answer["message"] for part in parts), answer
        return answer

    def hear_of_loss(self, first, last):
        """Checks that the call under way fails because the steps `first` to `last` were lost."""
        answer = self.fail("DATA_LOSS", "the weights went back")
        assert (answer["reason"], answer["lost"]) == (STEPS_LOST, [first, last]), answer
        return answer

    def do(self, verb, **fields):
        return self.begin(verb, **fields).succeed()

    def begin_push(self, gradients, **fields):
        for name, gradient in gradients.items():
            ids, values = gradient if isinstance(gradient, tuple) else (None, gradient)
            self.give(name, values, ids, **fields)
        return self.begin("push")

    def push(self, gradients, **fields):
        return self.begin_push(gradients, **fields).succeed()

    def expect(self, name, count, ids=None):
        """Names a tensor for the next call to read, and returns the file that will hold it."""
        self.give(name, f"zeros:{4 * count}", ids, out=(path := self.path()))
        return path

    def pull(self, **counts):
        paths = {name: self.expect(name, count) for name, count in counts.items()}
        self.do("pull")
        return {name: np.fromfile(path, "<f4") for name, path in paths.items()}

    def look_up(self, name, ids, width):
        path = self.expect(name, len(ids) * width, ids)
        self.do("look_up")
        return np.fromfile(path, "<f4").reshape(len(ids), width)
