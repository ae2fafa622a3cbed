"""Inputs from users' files, and made-up ones."""

import sys

import numpy as np
import pytest
from PIL import Image

from tercel import Network, TercelError
from tercel.harness.job import Job
from tercel.tflite.model import Model


def passthrough(*inputs):
    net = Network()
    net.output(*(net.input(*arguments) for arguments in inputs))
    return Model("model", net.to_bytes())


@pytest.fixture
def feed(tmp_path):
    """The values that a model with these inputs gets from a file with this content."""

    def read(content, *inputs, **saving):
        path = tmp_path / "no suffix"
        with path.open("wb") as file:
            if isinstance(content, Image.Image):
                content.save(file, "TIFF" if content.mode in "IF" else "PNG", **saving)
            elif isinstance(content, dict):
                np.savez(file, **content)
            elif isinstance(content, bytes):
                file.write(content)
            else:
                np.save(file, content)
        return Job(passthrough(*inputs), path).feeds()[0]

    return read


@pytest.mark.parametrize("dtype", ["float64", ">f4", "int64"])
def test_an_array_is_converted_and_gets_its_batch(feed, dtype):
    (value,) = feed(np.asfortranarray(np.arange(6).reshape(2, 3), dtype), [(1, 2, 3)])
    assert (value.dtype, value.tolist()) == (np.float32, [[[0, 1, 2], [3, 4, 5]]])


def test_an_array_sizes_dynamic_dimensions(feed):
    assert feed(np.zeros((1, 9)), [(1, -1)])[0].shape == (1, 9)


def test_floats_are_quantized_and_integers_are_stored_values(feed):
    port = [(2,), "int8", None, (0.5, 3)]
    assert feed([1.0, 1e9], port)[0].tolist() == [5, 127]
    assert feed([1, 100], port)[0].tolist() == [1, 100]


@pytest.mark.parametrize("arrays", [{"b": [2], "a": [1]}, {"arr_1": [2], "arr_0": [1]}])
def test_an_archive_is_matched_by_name_or_order(feed, arrays):
    assert [x.item() for x in feed(arrays, [(1,), "int32", "a"], [(1,), "int32", "b"])] == [1, 2]


@pytest.mark.parametrize(
    ("port", "pixel"),
    [
        ([(2, 5, 6, 3)], [1, 0, 0.2]),
        ([(1, 5, 6, 3), "uint8"], [255, 0, 51]),
        ([(1, 5, 6, 3), "int8"], [127, -128, -77]),
        ([(5, 6, 1), "uint8"], [82]),
    ],
)
def test_an_image_is_fitted_to_the_input(feed, port, pixel):
    (value,) = feed(Image.new("RGB", (20, 10), (255, 0, 51)), port)
    np.testing.assert_allclose(value, np.broadcast_to(pixel, port[0]), rtol=1e-6)


def test_images_channels_first_16_bit_and_turned(feed):
    assert feed(Image.new("RGB", (4, 4), (1, 2, 3)), [(1, 3, 8, 8), "uint8"])[0][0, :, 0, 0].tolist() == [1, 2, 3]
    assert feed(Image.fromarray(np.full((2, 2), 0x8000, np.uint16)), [(1, 1, 1), "uint8"])[0].item() == 128
    turned = Image.Exif()
    turned[0x0112] = 6
    assert feed(Image.new("P", (20, 10)), [(1, -1, -1, 3)], exif=turned)[0].shape == (1, 20, 10, 3)


@pytest.mark.parametrize(
    ("content", "inputs", "message"),
    [
        (b"", [[(2,)]], "is empty"),
        (b"1,2\n", [[(2,)]], "not a .npy file, a .npz file or an image"),
        (b"\x93NUMPY\x01", [[(2,)]], "cannot read arrays"),
        (b"PK\x03\x04", [[(2,)]], "cannot read arrays"),
        (np.array([None, 1]), [[(2,)]], "cannot read arrays"),
        ([1, 2, 3], [[(2,)]], r"takes the shape \[2\], not \[3\]"),
        (["a", "b"], [[(2,)]], "takes float32"),
        ([1, 300], [[(2,), "uint8"]], "cannot hold"),
        ([1, 0.5], [[(2,), "int32"]], "cannot hold"),
        ([1, np.nan], [[(2,), "int8", None, (1.0, 0)]], "cannot hold"),
        ({"a": [1]}, [[(1,), "int32", "a"], [(1,), "int32", "b"]], "holds 'a', but the model's inputs are 'a', 'b'"),
        (Image.new("L", (2, 2)), [[(1, 4)]], "it is an image"),
    ],
)
def test_a_bad_file_names_its_fault(feed, content, inputs, message):
    with pytest.raises(TercelError, match=message):
        feed(content, *inputs)


def test_images_say_how_to_get_pillow(feed, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(TercelError, match="pip install pillow"):
        feed(b"\x89PNG", [(1, 2, 2, 3)])


def test_made_up_integers_serve_as_indices_and_divisors():
    for op, first, allowed in (("GATHER", [1.0, 2.0], {0, 1}), ("FLOOR_DIV", [6], {1})):
        net = Network()
        net.output(net.op(op, first, net.input((50,), "int32"), shape=(50,)))
        assert set(np.ravel(Job(Model(op, net.to_bytes())).feeds())) == allowed


def test_an_input_too_large_for_any_machine_is_refused():
    with pytest.raises(TercelError, match=r"cannot make inputs|stock TFLite cannot"):
        Job(passthrough([(2**30, 2**28)])).feeds()


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f4", 255), ("i4", 255), ("i4", 65535), ("u2", 4095)])
def test_deep_images_keep_their_greys(feed, dtype, white):
    image = Image.fromarray((np.array([[0, 0.2, 1]]) * white).astype(dtype))
    assert feed(image, [(1, 1, 3, 1), "uint8"])[0].ravel().tolist() == [0, 51, 255]


@pytest.mark.parametrize("value", [-1, 1e6, np.nan])
def test_an_image_without_a_scale_is_refused(feed, value):
    with pytest.raises(TercelError, match="no suffix: its values run from"):
        feed(Image.fromarray(np.float32([[0, value]])), [(1, 1, 2, 1)])


@pytest.mark.parametrize(("ink", "greys"), [(0, [255, 0]), (255, [0, 255])])
def test_ink_on_a_transparent_ground_shows(feed, ink, greys):
    image = Image.fromarray(np.uint8([[[ink] * 3 + [0], [ink] * 3 + [255]]]))
    assert feed(image, [(1, 1, 2, 1), "uint8"])[0].ravel().tolist() == greys


def test_an_image_for_channels_first_and_any_size(feed):
    assert feed(Image.new("RGB", (20, 10)), [(1, 3, -1, -1)])[0].shape == (1, 3, 10, 20)


def test_an_illegal_stored_shape_points_to_the_flag():
    net = Network()
    net.output(net.op("RESHAPE", net.input((1, -1)), [-1, 4], shape=(-1, 4)))
    with pytest.raises(TercelError, match=r"placeholder .* --shape"):
        Job(Model("model", net.to_bytes())).feeds()


def test_an_onnx_file_points_to_convert(tmp_path):
    (tmp_path / "model").write_bytes(b"\x08\x07\x12\x07pytorch")
    with pytest.raises(TercelError, match="tercel convert"):
        Job(tmp_path / "model")
