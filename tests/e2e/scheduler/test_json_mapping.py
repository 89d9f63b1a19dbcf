"""Our JSON beside protobuf's own, on seeded random messages of every type."""

import json
import math
import random
import struct

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from harness import BUILD, run, schema

SAMPLES = 60
RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}
LETTERS = 'az AZ09"\\/\b\n\t\x01\x1f\x7f\x80\xe9\u2028\ufeff\uffff\U0001f608'
SERVED = ("muster/", "unit/", "grpc/health/", "grpc/reflection/v1/")


def scalar(chance, field):
    if field.cpp_type in RANGES:
        least, most = RANGES[field.cpp_type]
        return chance.choice([0, 1, least, most, min(2**53 + 1, most), chance.randint(least, most)])
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        code = "f" if field.cpp_type == Field.CPPTYPE_FLOAT else "d"
        drawn = struct.unpack(code, chance.randbytes(struct.calcsize(code)))[0]
        drawn = math.nan if math.isnan(drawn) else drawn
        return chance.choice([drawn, drawn, 0.0, 1.0, 0.1, 1e21, math.inf, -math.inf, math.nan])
    if field.cpp_type == Field.CPPTYPE_ENUM:
        return chance.choice([*field.enum_type.values_by_number, 1000, -1])
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return chance.random() < 0.5
    length = chance.randrange(8)
    is_text = field.type == Field.TYPE_STRING
    return "".join(chance.choices(LETTERS, k=length)) if is_text else chance.randbytes(length)


def fill(chance, message, depth=0):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        if chance.random() < 0.3 or (field.message_type and depth == 3):
            continue
        slot = getattr(message, field.name)
        if field.label == Field.LABEL_REPEATED:
            for _ in range(chance.randrange(4)):
                if field.message_type:
                    fill(chance, slot.add(), depth + 1)
                else:
                    slot.append(scalar(chance, field))
        elif field.message_type:
            fill(chance, slot, depth + 1)
        else:
            setattr(message, field.name, scalar(chance, field))
    return message


def transcode(name, lines):
    text = "".join(f"{name} {line}\n" for line in lines)
    answers = run(BUILD / "bin/interop_transcode", input=text).stdout.split("\n")[:-1]
    assert len(answers) == len(lines)
    assert not [answer for answer in answers if answer.startswith("!")]
    return answers


def outline(value):
    """All but the digits of a real number, which may be more or fewer for the same value."""
    if isinstance(value, dict):
        return {
            key: "a number"
            if key in ("single", "real") and not isinstance(item, str)
            else outline(item)
            for key, item in value.items()
        }
    return [outline(item) for item in value] if isinstance(value, list) else (type(value), value)


@pytest.mark.parametrize("file", [name for name in schema.files() if name.startswith(SERVED)])
def test_both_read_and_write_the_same(file):
    types = schema.files()[file].message_types_by_name.values()
    assert types
    for descriptor in types:
        name, kind = descriptor.full_name, schema.class_of(descriptor)
        chance = random.Random(name)
        count = SAMPLES * (20 if name == "testing.Sample" else 1)
        messages = [fill(chance, kind()) for _ in range(count)]
        packed = [message.SerializeToString() for message in messages]

        for message, ours in zip(messages, transcode(name, [p.hex() for p in packed]), strict=True):
            assert (
                json_format.Parse(ours, kind()).SerializeToString() == message.SerializeToString()
            )
            assert outline(json.loads(ours)) == outline(json_format.MessageToDict(message, True))

        styles = [[chance.random() < 0.5 for _ in range(4)] for _ in messages]
        theirs = [
            json.dumps(json_format.MessageToDict(message, *style[:3]), ensure_ascii=style[3])
            for message, style in zip(messages, styles, strict=True)
        ]
        read = [kind.FromString(bytes.fromhex(line)) for line in transcode(name, theirs)]
        assert [message.SerializeToString() for message in read] == packed
