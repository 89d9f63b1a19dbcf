"""The Python package's safetensors files."""

import os

import pytest
from harness import BUILD, plain_build_only, run
from harness.pythons import built_python, script, without_thread_sanitizer

pytestmark = without_thread_sanitizer

EVERY_KIND = """
        import numpy as np
        from muster.model import load_model, save_model
        kinds = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()
        arrays = {kind: np.arange(6).reshape(2, 3).astype(kind) for kind in kinds}
        arrays |= {"scalar": np.array(2.5), "none": np.empty((0, 3), "f4"), "größe": np.ones(1)}

        def check(found):
            assert found.keys() == arrays.keys()
            for name, array in arrays.items():
                assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
                assert (found[name] == array).all(), name
"""


def check(text, directory, python=None):
    assert run(*python or built_python(), *script(text), cwd=directory).stderr == ""


def test_every_type_and_layout_comes_back_and_outlives_its_model(tmp_path):
    program = """
        import gc
        arrays |= {"turned": arrays["f4"].T, "number": np.float32(3), "gaps": np.arange(9)[::2]}
        save_model("a", arrays, metadata={"by": "é"})
        model = load_model("a")
        check(model)
        assert (model.metadata, model.plan, model.bfloat16) == ({"by": "é"}, {}, set())
        save_model("b", model)
        assert open("a", "rb").read() == open("b", "rb").read()

        kept = model["f8"]
        assert not kept.flags.owndata
        del model
        gc.collect()
        load_model("a")["f8"][...] = -1
        kept += 1
        assert (kept == arrays["f8"] + 1).all()
    """
    check(EVERY_KIND + program, tmp_path)


def test_bfloat16_is_widened_exactly_and_narrowed_to_the_nearest(tmp_path):
    program = """
        import numpy as np
        from muster.model import load_model, save_model

        def narrowed(bits):
            save_model("a", {"w": bits.view("f4")}, bfloat16=["w"])
            model = load_model("a")
            assert (model.bfloat16, model["w"].dtype) == ({"w"}, "f4")
            save_model("b", model)
            assert open("a", "rb").read() == open("b", "rb").read()
            return model["w"].view("u4")

        exact = np.arange(1 << 16, dtype="u4") << 16
        finite = exact[np.isfinite(exact.view("f4"))]
        even, above = finite + (finite & 0x10000), finite + 0x10000
        for extra, wanted in (0, finite), (0x7FFF, finite), (0x8000, even), (0x8001, above):
            assert (narrowed(finite + np.uint32(extra)) == wanted).all()
        assert np.isnan(narrowed(np.array([0x7F800001, 0xFFFFFFFF], "u4")).view("f4")).all()
        assert narrowed(np.array(0xFF800000, "u4")) == 0xFF800000
    """
    check(program, tmp_path)


def test_what_a_file_cannot_hold_is_refused_by_name(tmp_path):
    program = r"""
        import json, os, muster, numpy as np, pytest
        from muster.model import load_model, save_model
        one = np.ones(1)
        for words, weights, options in [
            ("weights is of type list", [one], {}),
            ("a name in weights is 1", {1: one}, {}),
            ("without a NUL", {"a\0": one}, {}),
            ("expected text", {"\ud800": one}, {}),
            ('cannot be named "__metadata__"', {"__metadata__": one}, {}),
            ('tensor "w" is of type list', {"w": [1.0]}, {}),
            ('"w" has dtype complex128', {"w": one * 1j}, {}),
            ('"w" has dtype >f8', {"w": one.astype(">f8")}, {}),
            ('"w" has dtype object', {"w": one.astype(object)}, {}),
            ('"w": its 17 dimensions', {"w": one.reshape([1] * 17)}, {}),
            ('"w" has dtype float64; expected float32', {"w": one}, {"bfloat16": ["w"]}),
            ("bfloat16 has 'v'", {"w": one}, {"bfloat16": ["v"]}),
            ('metadata "step" is 1', {"w": one}, {"metadata": {"step": 1}}),
        ]:
            with pytest.raises(muster.InvalidArgumentError, match=words):
                save_model("a", weights, **options)
        with pytest.raises(muster.NotFoundError, match="read a"):
            load_model("a")

        save_model("a", {"w": one})
        os.truncate("a", os.path.getsize("a") - 1)
        with pytest.raises(muster.InvalidArgumentError, match="take 8 bytes, but it has 7"):
            load_model("a")
        vast = {"w": {"dtype": "F32", "shape": [0, 2**40, 2**40], "data_offsets": [0, 0]}}
        header = json.dumps(vast).encode()
        with open("a", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
        with pytest.raises(muster.InvalidArgumentError, match='NumPy cannot give "w" its shape'):
            load_model("a")
    """
    check(program, tmp_path)


@pytest.mark.slow
@plain_build_only
def test_the_stock_package_reads_our_files_and_we_read_its(tmp_path):
    programs = tmp_path / "venv/bin"
    run("/usr/bin/python3", "-m", "venv", programs.parent)
    packages = "safetensors==0.8.0", "numpy", "ml_dtypes"
    run(programs / "pip", "install", *packages, env=dict(os.environ), timeout=1800)
    program = """
        import ml_dtypes, safetensors, safetensors.numpy as stock
        save_model("ours", arrays, metadata={"by": "muster"})
        check(stock.load_file("ours"))
        assert safetensors.safe_open("ours", "np").metadata() == {"by": "muster"}
        stock.save_file(arrays, "its", metadata={"by": "stock"})
        check(load_model("its"))
        assert load_model("its").metadata == {"by": "stock"}

        wide = np.random.default_rng(0).normal(size=(100, 100)).astype("f4")
        narrow = wide.astype(ml_dtypes.bfloat16)
        save_model("ours", {"w": wide}, bfloat16=["w"])
        assert stock.load_file("ours")["w"].tobytes() == narrow.tobytes()
        stock.save_file({"w": narrow}, "its")
        assert (load_model("its")["w"] == narrow.astype("f4")).all()
    """
    python = ["env", f"PYTHONPATH={BUILD / 'python'}", programs / "python", "-B"]
    check(EVERY_KIND + program, tmp_path, python)
