"""Every .proto file of the project, for stock protobuf and grpcio."""

import functools
import tempfile
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from harness import ROOT, WAIT_LIMIT_S, run

FILES = [
    *(ROOT / "proto").glob("*/**/*.proto"),
    ROOT / "tests/unit/testing.proto",
    ROOT / "tests/interop/interop.proto",
]


@functools.cache
def files():
    with tempfile.NamedTemporaryFile() as output:
        run("protoc", f"-I{ROOT}/proto", f"-I{ROOT}/tests", "-o", output.name, *FILES)
        protos = descriptor_pb2.FileDescriptorSet.FromString(Path(output.name).read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for proto in protos:
        pool.Add(proto)
    return {proto.name: pool.FindFileByName(proto.name) for proto in protos}


@functools.cache
def class_of(descriptor):
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    return message_factory.MessageFactory(descriptor.file.pool).GetPrototype(descriptor)


def message(name, /, **fields):
    pool = next(iter(files().values())).pool
    return class_of(pool.FindMessageTypeByName(name))(**fields)


@functools.cache
def methods():
    """Maps "package.Service/Method" to its descriptor, and grpcio's word for how it streams."""
    found = {}
    for file in files().values():
        for proto in descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb).service:
            service = file.services_by_name[proto.name]
            for method in proto.method:
                sides = (method.client_streaming, method.server_streaming)
                kind = "_".join("stream" if streams else "unary" for streams in sides)
                found[f"{service.full_name}/{method.name}"] = (
                    service.methods_by_name[method.name],
                    kind,
                )
    return found


def served_by(role):
    """The methods of `musterd scheduler` or of `musterd server`."""
    names = [name for name in methods() if not name.startswith("grpc.testing")]
    return [
        name
        for name in names
        if name.startswith("grpc.") or (".Federation/" in name) == (role == "server")
    ]


def channel(address, directory, *options):
    pems = [(directory / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), *options]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)


def callable_of(on, name):
    """Returns a function that calls the method, and takes its requests as dicts."""
    method, kind = methods()[name]
    return getattr(on, kind)(
        f"/{name}",
        lambda fields: class_of(method.input_type)(**fields).SerializeToString(),
        class_of(method.output_type).FromString,
    )


def call(on, name, request=None, timeout=WAIT_LIMIT_S):
    return callable_of(on, name)({} if request is None else request, timeout=timeout)
