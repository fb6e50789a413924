import functools
import gzip
import hashlib
import http.server
import socket
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin import colored_mnist, coloring
from cibp_jax.data.builtin.catalog import load_builtin
from cibp_jax.errors import UserError

GREY = np.random.default_rng(0).integers(0, 256, (280, 28, 28), np.uint8)
DIGITS = (np.arange(280) % 10).astype(np.uint8)


def load(name, data_dir, *data_option):
    return load_builtin(DataOptions(dataset=name, data_dir=data_dir, data_option=data_option))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "mnist_cache"
    monkeypatch.setenv("CIBP_CACHE_DIR", str(folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return folder


@pytest.fixture
def idx_folder(tmp_path):
    folder = tmp_path / "files" / "mnist"
    folder.mkdir(parents=True)
    for name, array in zip(colored_mnist.MD5, (GREY[:240], DIGITS[:240], GREY[240:], DIGITS[240:]), strict=True):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes(), mtime=0))
    return folder


@pytest.fixture
def mirror(idx_folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=idx_folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"mirror=http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_idx_files_load_in_order_and_their_folder_is_left_alone(idx_folder):
    before = sorted(idx_folder.parent.rglob("*"))
    for data_dir in (idx_folder, idx_folder.parent):
        data = load("colored_mnist", data_dir)
        np.testing.assert_array_equal(data.inputs.max(axis=-1), GREY)
        np.testing.assert_array_equal(data.label.values, DIGITS)
        np.testing.assert_array_equal(data.split, np.repeat(["train", "val", "test"], [220, 20, 40]))
    assert sorted(idx_folder.parent.rglob("*")) == before


def test_a_second_load_does_not_import_tfds(idx_folder):
    load("colored_mnist", idx_folder)
    script = (
        "import sys; from cibp_jax.config.data import DataOptions;"
        "from cibp_jax.data.builtin.catalog import load_builtin;"
        "load_builtin(DataOptions(dataset='colored_mnist', data_dir=sys.argv[1]));"
        "assert 'tensorflow_datasets' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, idx_folder], check=True)


def test_a_prepared_set_loads_by_its_tfds_name(idx_folder, cache):
    load("colored_mnist", idx_folder)
    (prepared,) = cache.rglob("idx_mnist")
    for name, data_dir in (("tfds:idx_mnist", prepared.parent), ("tfds:idx_mnist:1.0.0", prepared)):
        data = load(name, data_dir)
        np.testing.assert_array_equal(data.inputs[..., 0], GREY)
        np.testing.assert_array_equal(data.label.values, DIGITS)
    with pytest.raises(UserError, match="Did you mean 'image'"):
        load("tfds:idx_mnist", prepared.parent, "image=images")
    with pytest.raises(UserError, match="No prepared TFDS dataset 'cifar10'"):
        load("tfds:cifar10", prepared.parent)


def test_damaged_and_missing_files_are_named(idx_folder):
    path = idx_folder / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=r"t10k-images.* not a whole IDX file"):
        load("colored_mnist", idx_folder)
    path.unlink()
    with pytest.raises(UserError, match="but not t10k-images"):
        load("colored_mnist", idx_folder)


def test_a_download_is_kept_only_if_its_checksums_pass(idx_folder, mirror, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="wrong checksum"):
        load("colored_mnist", tmp_path / "new", mirror)
    assert not (tmp_path / "new").exists()
    sums = {path.stem: hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest() for path in idx_folder.iterdir()}
    monkeypatch.setattr(colored_mnist, "MD5", {name: sums[name] for name in colored_mnist.MD5})
    np.testing.assert_array_equal(load("colored_mnist", tmp_path / "new", mirror).inputs.max(axis=-1), GREY)
    assert len(list((tmp_path / "new" / "mnist").iterdir())) == 4


def test_a_silent_mirror_times_out_with_advice(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UserError, match=r"timed out.*offline"):
        load("colored_mnist", tmp_path, f"mirror=http://127.0.0.1:{silent.getsockname()[1]}", "timeout=0.1")


def test_the_checksums_are_those_of_mnist(data_dir):
    for name, md5 in colored_mnist.MD5.items():
        assert hashlib.md5(gzip.decompress((data_dir / "mnist" / f"{name}.gz").read_bytes())).hexdigest() == md5


@pytest.mark.parametrize("shortcut", ["background", "mark", "border", "blur"])
def test_each_shortcut_has_ten_looks_that_follow_the_digit_except_in_test_rows(shortcut):
    grey, digits = np.zeros((400, 28, 28), np.uint8), np.arange(400) % 10
    grey[:, 8:20, 13:16] = 255
    split = np.repeat(["train", "test"], 200)
    source = coloring.color_digits(grey, digits, split, coloring.Parameters(agreement=0.9, shortcut=shortcut), 0)
    looks = np.unique(source.inputs, axis=0, return_inverse=True)[1].ravel()
    (name,) = source.known
    assert len(set(looks)) == len(set(zip(looks, source.table[name], strict=True))) == 10
    for part, agreement in (("train", 0.9), ("test", 0.1)):
        counts = pd.crosstab(digits[split == part], looks[split == part])
        assert counts.max(axis=1).sum() / 200 == agreement
    assert source.inputs[:, 14, 14].min() > 100  # The stroke shows on every level.
