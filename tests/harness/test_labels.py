"""Label files, as people and their tools write them."""

import unicodedata
from types import SimpleNamespace

import pytest

from tercel import TercelError
from tercel.harness.data.datasets import Samples
from tercel.harness.data.labels import read_labels

FILES = ["a/img12.png", "a/img2.png", unicodedata.normalize("NFD", "b/café, 1.png")]


@pytest.fixture
def read(tmp_path):
    def labels(content, files=FILES):
        folder, warnings = tmp_path / "photos", []
        folder.mkdir(exist_ok=True)
        data = SimpleNamespace(path=str(folder), files=[str(folder / file) for file in files], count=len(files))
        (tmp_path / "labels").write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_labels(tmp_path / "labels", Samples(data, list(range(len(files)))), 9, warnings.append)
        return [int(each[0]) for each in found.values()], warnings

    return labels


@pytest.mark.parametrize(
    "text",
    [
        "b/café, 1.png 5\na/img2.png 4\na/img12.png  3\n\na/img2.png 4\n",
        'a\\img12.png,3\r\na\\img2.png, 4\r\n"b\\café, 1.png",5\r\n',
        ',file,label,width\n0,img12.png,3,640\n1,img2.png,4.0,640\n2,"café, 1.png",5,480\n',
        "\ufeffMy labels;;\n;;\nClass ID;Label;Path\n3;cat;./a/img12.png\n4;dog;a/img2.png\n5;cup;b/café, 1.png\n",
        "Bild\tKlasse\nC:\\x\\photos\\a\\img12.png\t3\nphotos/a/img2.png\t4\nb/café, 1.png\t5\n",
    ],
)
def test_files_are_matched_by_name(read, text):
    assert read(text) == ([3, 4, 5], [])


@pytest.mark.parametrize("text", ["3\n4\n5", "label\n3\n4\n5\n", ",0\n0,3\n1,4\n2,5\n", "id,label\n0,3\n1,4\n2,5\n"])
def test_bare_labels_keep_the_order_of_text_with_a_warning(read, text):
    labels, (warning,) = read(text)
    assert labels == [3, 4, 5] and "a/img12.png before a/img2.png" in warning
    assert read(text, ["1.png", "2.png", "3.png"]) == ([3, 4, 5], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a/img2.png 4\nimg2.png 6\n", "gives a/img2.png two labels: 4 on line 1, and 6 on line 2"),
        ("file,label\na/img2.png,cat\n", "line 2 .* has the class 'cat'"),
        ("file,label\na/img2.png,\n", "line 2 .* has no class"),
        ("a/img2.png,1,640\n", "line 1 .* has 3 columns"),
        ("a/img2.png 4\n", "no label for a/img12.png"),
        ("a/img2.png 4\n5\n", "line 2 .* names no file"),
        ("3\n4\n5\n".encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_refusal_names_its_cause(read, content, message):
    with pytest.raises(TercelError, match=message):
        read(content)
