"""Arrays, images and markers: what the round trip of each format does not already show."""

import os
import random
import re

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from round_trip_arrays import (
    ARRAYS,
    make_c3d,
    make_frame,
    make_image,
    make_ome,
    numbers,
    read_c3d,
    read_image,
)

from mcae_jax.errors import InputError
from mcae_jax.files import arrays
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.formats import numpy_files, text
from mcae_jax.files.registry import export
from mcae_jax.files.views import open_sources

CASES = int(os.environ.get("FUZZ_CASES", 100)) // 10


def opened(*paths, **options):
    return open_sources(paths, ReadOptions(**options))


def shifted(path, out, by=1, **options):
    (document := opened(path, **options)).check_output(out)
    document.write(out, document.values + by, np.full(document.values[0].size, 1e-4))
    return out


@pytest.mark.parametrize("count", ["FRAMES", "LONG_FRAMES", "TRIAL", None])
def test_a_c3d_file_keeps_its_frames_beyond_65_535(count, tmp_path):
    make_c3d(path := tmp_path / "in.c3d", 0, 0.25, frames=66_000, count=count)
    before, rest = read_c3d(path, 0.25, frames=66_000)
    after, rest_after = read_c3d(shifted(path, tmp_path / "out.c3d"), 0.25, frames=66_000)
    np.testing.assert_array_equal(after, before + 1)
    assert rest_after == rest
    if count:
        path.write_bytes(path.read_bytes()[:-5000])
        with pytest.raises(InputError, match="promises 66,000 frames"):
            opened(path)


def test_a_c3d_gap_is_filled_whole_or_stays_and_integers_do_not_wrap(tmp_path):
    make_c3d(path := tmp_path / "in.c3d", 0, 0.25)
    document = opened(path, columns=("hip X", "toe *"))
    document.write(out := tmp_path / "out.c3d", np.full_like(document.values, 1e6), np.ones(4))
    before, after = (read_c3d(file, 0.25)[0] for file in (path, out))
    assert np.isnan(before).any()
    np.testing.assert_array_equal(np.isnan(after), np.isnan(before))
    assert (after[:, 3:6] == 32767 * 0.25).all()


@pytest.mark.parametrize("name", ["intel_floats.c3d", "table.h5"])
@pytest.mark.parametrize("suffix", [".trc", ".xlsm", ".mot", ".mat"])
def test_a_table_is_not_written_under_the_suffix_of_another_format(name, suffix, tmp_path):
    ARRAYS[name][0](path := tmp_path / name, 0)
    with pytest.raises(InputError, match=re.escape(suffix)):
        opened(path).check_output(tmp_path / f"out{suffix}")


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_a_pandas_table_is_converted_whole_or_not_at_all(layout, tmp_path):
    make_frame(path := tmp_path / "in.h5", 0, layout)
    frame = pd.read_hdf(path)
    frame.drop(columns="who").to_hdf(path, key="k", format=layout, mode="w")
    after = pd.read_csv(shifted(path, tmp_path / "out.csv"), index_col="index", parse_dates=["day"])
    assert after.index.tolist() == frame.index.tolist()
    assert after[["stamp", "day"]].values.tolist() == frame[["stamp", "day"]].values.tolist()
    frame.astype({"who": "category" if layout == "table" else object}).to_hdf(
        path, key="k", format=layout, mode="w"
    )
    with pytest.raises(InputError, match=r"would lose 1 column\(s\) \(who\)"):
        opened(path).check_output(tmp_path / "out.csv")


def test_a_query_finds_the_cleaned_values_and_whole_numbers_are_rounded(tmp_path):
    frame = pd.DataFrame({"a": np.random.default_rng(0).random(140_000), "n": 7})
    frame.to_hdf(path := tmp_path / "in.h5", key="k", format="table", data_columns=["a"])
    out = shifted(path, tmp_path / "out.h5", by=1.9, columns=("a", "n"))
    assert pd.read_hdf(out, where="a > 2.8")["n"].tolist() == [9] * sum(frame["a"] + 1.9 > 2.8)


def test_hdf5_that_cannot_keep_its_cells_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "in.h5", "w") as file:
        file.create_dataset("x", data=np.ones((9, 5)), scaleoffset=2)
    with pytest.raises(InputError, match="scale-offset"):
        opened(path).check_output(tmp_path / "out.h5")


def test_a_large_array_keeps_its_stamps_and_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_files, "MOST_DOCUMENT_VALUES", 10)
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 20)
    (array := numbers(0, (9, 5), "i8"))[6, 2] = -999
    np.save(path := tmp_path / "in.npy", array)
    steps = np.array([0, 1, 1, 1, 1])
    opened(path, missing=("-999",)).write_cleaned(tmp_path / "out.npy", lambda rows: rows + steps)
    assert np.load(tmp_path / "out.npy").tolist() == (array + steps * (array != -999)).tolist()


def test_the_largest_whole_number_does_not_wrap_around(tmp_path):
    np.save(path := tmp_path / "in.npy", np.full((4, 2), 2**63 - 5000))
    assert np.load(shifted(path, tmp_path / "out.npy", by=10**6)).min() > 2**63 - 5000


def test_several_files_that_are_only_read_are_written_as_npy(tmp_path):
    for name in "a.idx", "b.idx":
        ARRAYS["images.idx"][0](tmp_path / name, 0)
    (document := opened(*sorted(tmp_path.iterdir()))).check_output(out := tmp_path / "out")
    document.write(out, document.values + 1, np.ones(20))
    np.testing.assert_array_equal(np.load(out / "b.idx.npy"), numbers(0, (9, 4, 5), "u1") + 1)


@pytest.mark.parametrize("options", [{}, {"compression": "jpeg", "bitspersample": 12}])
def test_an_ome_stack_in_several_files_needs_none_of_them_once_written(options, tmp_path):
    (folder := tmp_path / "in").mkdir()
    make_ome(path := folder / "t0.ome.tif", 0, own=0, **options)
    before = tifffile.imread(path)
    out = shifted(path, tmp_path / "t0.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(out), before + 1)
    assert b"t1.ome.tif" not in out.read_bytes()
    with pytest.raises(InputError, match="another part of the stack"):
        opened(path).check_output(folder / "t1.ome.tif")
    with pytest.raises(InputError, match="parts of one stack"):
        opened(*folder.iterdir())
    (folder / "t3.ome.tif").unlink()
    with pytest.raises(InputError, match=r"t3\.ome\.tif, which is not beside it"):
        opened(path)


def test_a_tiff_of_12_bits_keeps_its_levels(tmp_path):
    pixels = numbers(0, (5, 6, 7), "u2")
    tifffile.imwrite(path := tmp_path / "in.tif", pixels, bitspersample=12)
    np.testing.assert_array_equal(tifffile.imread(shifted(path, tmp_path / "out.tif")), pixels + 1)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_keeps_its_notes_and_its_orientation(mode, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for seed in range(4):
        make_image(folder / f"{seed}.jpg", seed, mode)
    for out in shifted(folder, tmp_path / "out", by=-9).iterdir():
        (before, rest), (after, rest_after) = map(read_image, (folder / out.name, out))
        assert rest_after == rest
        np.testing.assert_allclose(after, (before - 9.0).clip(min=0), atol=4)


@pytest.mark.parametrize("mode", ["P", "RGBA"])
def test_a_grey_png_that_is_stored_in_colour_stays_so(mode, tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(pixels := numbers(0, (6, 7), "u1")).convert(mode).save(folder / "a.png")
    with Image.open(shifted(folder, tmp_path / "out") / "a.png") as image:
        np.testing.assert_array_equal(np.asarray(image)[..., :3], np.dstack([pixels + 1] * 3))


@pytest.mark.parametrize("error", [KeyError, IndexError, RuntimeError])
def test_a_fault_of_ours_is_not_blamed_on_the_file(error, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise error("ours")

    monkeypatch.setattr("mcae_jax.files.arrays.check_layout", fail)
    for name in "floats.npy", "stamps.h5", "stamps.mat", "plain.tif":
        ARRAYS[name][0](tmp_path / name, 0)
        with pytest.raises(error, match="ours"):
            opened(tmp_path / name)
    monkeypatch.setattr(text, "export", fail)
    with pytest.raises(error, match="ours"):
        export(tmp_path / "out.csv", ["a"], [np.ones(3)])


def test_a_valid_file_that_is_not_read_is_not_called_damaged(tmp_path):
    (tmp_path / "old.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(99))
    (tmp_path / "octave.mat").write_text("# Created by Octave\n# name: x\n" + " 1 2\n" * 99)
    with h5py.File(tmp_path / "blosc.h5", "w") as file:
        packed = file.create_dataset("x", (4, 4), "f", compression=32001, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0, 0), bytes(9))
    tifffile.imwrite(tmp_path / "next.tif", np.ones((4, 4), "u1"))
    with tifffile.TiffFile(tmp_path / "next.tif", mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(32766)
    causes = {"old.hdf": "HDF4", "octave.mat": "-v7", "blosc.h5": "h5py lacks", "next.tif": "NEXT"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause) as refusal:
            opened(tmp_path / name)
        assert "cut off or damaged" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *("stamps.h5", "fixed.h5", "table.h5", "with_string.mat", "stamps.mat", "version_4.mat"),
        *("dec_floats.c3d", "strips.tif", "jpeg.tif", "stamps.npz"),
    ],
)
def test_a_damaged_file_is_refused_or_can_be_written(name, tmp_path):
    """So that damage never costs a fit."""
    ARRAYS[name][0](path := tmp_path / name, 0)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 3])
    with pytest.raises(InputError, match="cut off or damaged"):
        opened(path)
    for chance in map(random.Random, range(CASES)):
        content = bytearray(whole)
        for _ in range(3):
            content[chance.randrange(min(len(whole), 1500))] = chance.randrange(256)
        path.write_bytes(content)
        try:
            (document := opened(path)).check_output(out := tmp_path / f"out_{name}")
        except InputError:
            continue
        document.write(out, document.values + 1, np.ones(document.values[0].size))
