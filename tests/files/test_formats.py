"""The files that labs have, each made small here."""

import gzip
import pickle
import sys
import zipfile

import ezc3d
import h5py
import imagecodecs
import numpy as np
import openpyxl
import pandas as pd
import pytest
import tifffile
from command_line import assert_refused, mcae
from PIL import Image
from scipy.io import loadmat, savemat

from mcae_jax.commands.data.sources import read_source
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.errors import InputError
from mcae_jax.files import dialect
from mcae_jax.files.codes import write_codes
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.views import open_sources
from mcae_jax.settings import DataSettings

XYZ = (100 + np.arange(30)[:, None] * 2 + np.random.default_rng(0).normal(0, 0.1, (30, 6))).round(3)
MARKERS = [f"{marker} {axis}" for marker in ("hip", "toe") for axis in "XYZ"]
NOISY = np.random.default_rng(1).normal(50, 9, (30, 10)).round(2)


def lines(values, before="", after="", separator=","):
    rows = (
        before.format(i, i / 50) + ",".join(map(str, row)) + after for i, row in enumerate(values)
    )
    return "\n".join(rows).replace(",", separator) + "\n"


def opened(path, **options):
    return open_sources([path], ReadOptions(**options))


def shifted(path, out, **options):
    document = opened(path, **options)
    document.write(out, np.nan_to_num(document.values) + 1, np.full(document.values[0].size, 1e-4))
    return out


VICON = "Trajectories\n100\n,,hip,,,toe,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n"
CHANNELS = [f"{400 + 1.5 * channel}" for channel in range(10)]
EXPORTS = {
    "TRC": (
        "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tNumFrames\n50\t30\n"
        "Frame#\tTime\thip\t\t\ttoe\t\t\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n"
        + lines(XYZ, "{},{},", ",", "\t"),
        MARKERS,
        XYZ,
    ),
    "Vicon": (VICON + lines(XYZ, "{},0,"), MARKERS, XYZ),
    "Vicon below forces": (
        "Devices\n200\n,,Plate\nFrame,Sub Frame,Fx,Fy\n,,N,N\n"
        + lines(np.tile(NOISY[:, :2], (9, 1)), "{},0,")
        + f"\n{VICON}{lines(XYZ, '{},0,')}",
        MARKERS,
        XYZ,
    ),
    "Motive": (
        f"Format Version,1.23\n\n,Type{',Marker' * 7}\n,Name{',hip' * 3}{',toe' * 4}\n"
        f",ID{',1' * 7}\n,{',Position' * 6},Marker Quality\nFrame,Time (Seconds),X,Y,Z,X,Y,Z,\n"
        + lines(np.c_[XYZ, NOISY[:, 0]], "{},{},"),
        MARKERS,
        XYZ,
    ),
    "Qualisys": (
        "NO_OF_FRAMES\t30\nFREQUENCY\t50\nMARKER_NAMES\thip\ttoe\n" + lines(XYZ, separator="\t"),
        MARKERS,
        XYZ,
    ),
    "SLEAP": (
        "track,frame_idx,instance.score,a.x,a.y,a.score\n" + lines(NOISY[:, :4], "t,{},"),
        ["a.x", "a.y"],
        NOISY[:, 1:3],
    ),
    "names over axes": (",hip,,,toe,,\nt,X,Y,Z,X,Y,Z\n" + lines(XYZ, "{1},"), MARKERS, XYZ),
    "remarks": (
        "a_x,a_y,a_visibility,a_presence,b_x,b_y,b_error,mass,mass_sd,pain_score\n"
        + lines(np.c_[NOISY[:, :2], NOISY[:, 2:4] / 100, NOISY[:, 4:]]),
        ["a_x", "a_y", "b_x", "b_y", "mass", "pain_score"],
        NOISY[:, [0, 1, 4, 5, 7, 9]],
    ),
    "a map": (
        "X,Y,Wavenumber,Intensity\n"
        + lines([[i // 10, 0.5, CHANNELS[i % 10], v] for i, v in enumerate(NOISY.flat)]),
        CHANNELS,
        NOISY,
    ),
    "statistics": (
        "id,a,b\n" + lines(NOISY[:, :2], "{},") + "\nMean,1.5,2.5\nStd Dev,1.5,2.5\nCV %,3,4\n",
        ["a", "b"],
        NOISY[:, :2],
    ),
    "forces": (
        "force_x,force_y,force_z\n0,0,0\n" + lines(NOISY[:, :3]),
        [f"force_{a}" for a in "xyz"],
        np.r_[[[0, 0, 0]], NOISY[:, :3]],
    ),
    "stage": (
        "#Note=,on\n" * 90 + f",,{','.join(CHANNELS)}\n" + lines(np.c_[NOISY[:, :2], NOISY]),
        CHANNELS,
        NOISY,
    ),
    "notes below": (
        "a,,b,\nWavelength (nm),Abs,Wavelength (nm),Abs\n"
        + lines(np.c_[XYZ[:, 0], NOISY[:, 0], XYZ[:, 0], NOISY[:, 1]])
        + "\nSlit changed: 9:00, was 1, now 2, by hand, twice\nStart (nm),760\n",
        ["a Abs", "b Abs"],
        NOISY[:, :2],
    ),
    "two tables": (
        "u,v\n" + lines(XYZ[:9, :2]) + "\nSecond run\na,b,c\n" + lines(NOISY[:, :3]),
        ["a", "b", "c"],
        NOISY[:, :3],
    ),
    "header repeated": (
        f"a,b\n{lines(NOISY[:9, :2])}a,b\n{lines(NOISY[9:, :2])}",
        ["a", "b"],
        NOISY[:, :2],
    ),
    "stray": (
        "a,b,c\n" + lines(NOISY[:2, :3]) + lines(NOISY[2:, :2], "", ","),
        ["a", "b"],
        NOISY[:, :2],
    ),
    "spectra one below another": (
        "#X\t\t#Y\t\t#Wave\t\t#Intensity\n"
        + lines(
            [[i // 10, 5, CHANNELS[i % 10], v] for i, v in enumerate(NOISY.flat)], separator="\t"
        ),
        CHANNELS,
        NOISY,
    ),
}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("kind", EXPORTS)
def test_only_the_measurements_of_an_export_are_read_and_changed(kind, suffix, tmp_path):
    text, names, values = EXPORTS[kind]
    (path := tmp_path / f"in{suffix}").write_text(text)
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in text.replace("\t\t#", "\t#").replace("\t", ",").splitlines():
            book.active.append(line.split(","))
        book.save(path)
    document = opened(path)
    assert document.names == names
    np.testing.assert_array_equal(document.values, values)
    again = opened(shifted(path, tmp_path / f"out{suffix}"))
    np.testing.assert_allclose(again.values, values + 1)
    assert again.kept == document.kept
    if suffix == ".csv":
        document.write(tmp_path / "same.csv", document.values, np.ones(len(names)))
        assert (tmp_path / "same.csv").read_text() == text


@pytest.mark.parametrize("mark", ["0,0,0", "-1,-1,-1", "inf,inf,0.5", "0.0,0.0,"])
def test_a_trackers_mark_is_a_gap_but_a_root_at_the_origin_is_not(mark, tmp_path):
    rows = lines(XYZ[:, :2], "", ",0.9,0,0").splitlines()
    rows[4] = f"{mark},0,0"
    (path := tmp_path / "in.csv").write_text("\n".join(["a_x,a_y,a_c,root_x,root_y", *rows]))
    np.testing.assert_array_equal(np.argwhere(np.isnan(opened(path).values)), [[4, 0], [4, 1]])
    assert np.isnan(opened(path, keep_zeros=True).values).any() == ("inf" in mark)


def test_an_arrays_confidences_and_strays_pass_through(tmp_path):
    points = XYZ.reshape(30, 2, 3) * [1, 1, 0.001]
    points[2:, 1], points[9, 0] = np.nan, 0
    np.save(tmp_path / "in.npy", points)
    expected = points.copy()
    expected[:, 0, :2] += 1
    assert np.isnan(opened(tmp_path / "in.npy").values[9, 0, :2]).all()
    np.testing.assert_allclose(
        np.load(shifted(tmp_path / "in.npy", tmp_path / "out.npy")), expected
    )


def test_a_models_markers_are_found_by_name(tmp_path):
    (path := tmp_path / "in.csv").write_text(
        VICON.replace("hip,,,toe", "toe,,,hip") + lines(XYZ, "{},0,")
    )
    np.testing.assert_array_equal(
        opened(path, model_columns=tuple(MARKERS)).values, np.roll(XYZ, 3, 1)
    )
    with pytest.raises(InputError, match="needs: knee X"):
        opened(path, model_columns=("hip X", "knee X"))


def save_hdf5(path, values, matlab=False):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("data", data=values.T if matlab else values, compression="gzip")
    if matlab:
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def table(values):
    return pd.DataFrame(values).add_prefix("c")


WRITERS = {
    "a.csv.gz": lambda path, values: table(values).to_csv(path, index=False),
    "a.xlsx": lambda path, values: table(values).to_excel(path, index=False),
    "a.parquet": lambda path, values: table(values).to_parquet(path),
    "a.mat": lambda path, values: savemat(path, {"data": values}),
    "new.mat": lambda path, values: save_hdf5(path, values, matlab=True),
    "a.h5": save_hdf5,
    "fixed.h5": lambda path, values: table(values).to_hdf(path, key="k"),
    "table.h5": lambda path, values: table(values).to_hdf(path, key="k", format="table"),
    "a.tif": tifffile.imwrite,
    "packed.tif": lambda path, values: tifffile.imwrite(path, values, compression="lzw"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_numbers_in_any_format_are_read_written_and_trained_on_alike(name, tmp_path):
    for seed in range(1, 3):
        random = np.random.default_rng(seed)
        values = random.normal(0, 10.0**seed, random.integers(9, 20, 2)).round(5)
        values[random.random(values.shape) < 0.05 * (seed < 2)] = np.nan
        WRITERS[name](path := tmp_path / f"{seed}{name}", values)
        document = opened(path)
        np.testing.assert_array_equal(document.values, values)
        document.write(same := tmp_path / f"same{seed}{name}", document.values, np.ones(20))
        np.testing.assert_array_equal(opened(same).values, values)
    np.testing.assert_allclose(opened(shifted(path, tmp_path / name)).values, values + 1, atol=1e-4)
    np.testing.assert_array_equal(read_source(DataSettings(source=str(path)))[0].values, values)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError):
        opened(path)


def test_a_workbook_keeps_its_sheets_formulas_and_formatting(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], sheet = "=Data!A2", book.create_sheet("Data")
    for row in [
        ["a", "b", "sum"],
        *([*row, f"=A{i}+B{i}"] for i, row in enumerate(NOISY[:, :2], 2)),
    ]:
        sheet.append(row)
    sheet["A2"].number_format, sheet["A1"].font = "0.0", openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "in.xlsx")
    book = openpyxl.load_workbook(shifted(tmp_path / "in.xlsx", tmp_path / "out.xlsx"))
    sheet = book["Data"]
    assert (book.active["A1"].value, sheet["C2"].value) == ("=Data!A2", "=A2+B2")
    assert (sheet["A2"].value, sheet["A2"].number_format) == (pytest.approx(NOISY[0, 0] + 1), "0.0")
    assert sheet["A1"].font.bold


def test_text_from_another_format_never_becomes_a_formula(tmp_path):
    table(NOISY).assign(**{"=who": "=1+1"}).to_parquet(path := tmp_path / "in.parquet")
    for suffix in ".csv", ".xlsx":
        shifted(path, tmp_path / f"out{suffix}")
        write_codes(tmp_path / f"codes{suffix}", opened(path), lambda rows: rows[:, :1], ["z"])
    for name in "out", "codes":
        assert pd.read_csv(tmp_path / f"{name}.csv")["'=who"][0] == "'=1+1"
        cells = [
            cell for row in openpyxl.load_workbook(tmp_path / f"{name}.xlsx").active for cell in row
        ]
        assert {cell.data_type for cell in cells if str(cell.value).startswith("=")} == {"s"}


def test_other_columns_and_variables_pass_through(tmp_path):
    frame = table(NOISY.astype("f")).assign(day=pd.Timestamp(0), who=pd.Categorical(["a"] * 30))
    frame.set_index(np.arange(30) ** 2 / 7).to_parquet(tmp_path / "in.parquet")
    after = pd.read_parquet(shifted(tmp_path / "in.parquet", tmp_path / "out.parquet"))
    before = pd.read_parquet(tmp_path / "in.parquet")
    pd.testing.assert_frame_equal(after, before.assign(**(before.filter(like="c") + 1)))
    savemat(tmp_path / "in.mat", {"about": {"who": "me"}, "x": NOISY, "y": np.eye(2, dtype="i2")})
    after = loadmat(shifted(tmp_path / "in.mat", tmp_path / "out.mat"), simplify_cells=True)
    assert (after["about"], after["y"].dtype, after["x"][0, 0]) == (
        {"who": "me"},
        "i2",
        NOISY[0, 0] + 1,
    )


class Trap:
    def __reduce__(self):
        return sys.exit, ("the pickle ran",)


@pytest.mark.parametrize("layout", ["table", "fixed"])
def test_deeplabcuts_h5_is_read_without_running_a_pickle(layout, tmp_path):
    columns = pd.MultiIndex.from_product([["net"], ["nose", "tail"], ["x", "y", "likelihood"]])
    frame = pd.DataFrame(XYZ, [f"img{index:03}.png" for index in range(30)], columns)
    frame.to_hdf(path := tmp_path / "in.h5", key="df_with_missing", format=layout)
    assert opened(path).names == ["nose x", "nose y", "tail x", "tail y"]
    after = pd.read_hdf(shifted(path, tmp_path / "out.h5"))
    pd.testing.assert_frame_equal(after, frame + np.array([1, 1, 0] * 2))
    if layout == "table":
        with h5py.File(path, "r+") as file:
            file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(
                pickle.dumps(Trap(), 0)
            )
        with pytest.raises(InputError, match="is not run"):
            opened(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        ("u2", (5, 6, 7, 3), {"photometric": "rgb", "iccprofile": b"profile" * 20}),
        (">i2", (5, 6, 7), {"photometric": "miniswhite"}),
        ("u2", (5, 2, 6, 7), {"imagej": True, "metadata": {"axes": "TCYX", "unit": "um"}}),
    ],
)
def test_a_tiff_keeps_its_levels_frames_and_tags(dtype, shape, options, compression, tmp_path):
    pixels = np.random.default_rng(0).integers(-2000 * ("i" in dtype), 4000, shape).astype(dtype)
    (folder := tmp_path / "in").mkdir()
    tifffile.imwrite(
        folder / "a.tif", pixels, compression=compression, resolution=(3, 4), **options
    )
    for out in (
        shifted(folder / "a.tif", tmp_path / "a.tif"),
        shifted(folder, tmp_path / "out") / "a.tif",
    ):
        with tifffile.TiffFile(folder / "a.tif") as before, tifffile.TiffFile(out) as after:
            np.testing.assert_array_equal(after.asarray(), pixels + 1)
            assert after.imagej_metadata == before.imagej_metadata
            for tag in "photometric", "resolution", "iccprofile", "dtype":
                assert getattr(after.pages[0], tag) == getattr(before.pages[0], tag)


def test_a_png_keeps_its_resolution_and_profile(tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(NOISY.astype("u1")).save(folder / "a.png", dpi=(254, 254), icc_profile=b"icc")
    with Image.open(shifted(folder, tmp_path / "out") / "a.png") as image:
        assert (image.info["dpi"], image.info["icc_profile"]) == ((254, 254), b"icc")


def test_c3d_markers_are_filled_and_analog_channels_pass(tmp_path):
    capture, points = ezc3d.c3d(), np.ones((4, 2, 30))
    points[:3], points[:3, 0, 5] = XYZ.reshape(30, 2, 3).T, np.nan
    for group, rate, labels in ("POINT", 50, ["hip", "toe"]), ("ANALOG", 100, ["force"]):
        capture["parameters"][group]["RATE"]["value"] = [rate]
        capture["parameters"][group]["LABELS"]["value"] = labels
    capture["data"]["points"], capture["data"]["analogs"] = points, np.arange(60.0)[None, None]
    capture.write(str(path := tmp_path / "in.c3d"))
    assert opened(path).names == MARKERS
    after = ezc3d.c3d(str(shifted(path, tmp_path / "out.C3D")))["data"]
    np.testing.assert_allclose(after["points"][:3], np.nan_to_num(points[:3]) + 1, atol=1e-4)
    np.testing.assert_array_equal(after["analogs"].ravel(), np.arange(60))


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "mcae_jax.files.formats.hdf5", raising=False)
    (tmp_path / "in.h5").touch()
    with pytest.raises(InputError, match=r"pip install '\.\[hdf5\]' in the checkout"):
        opened(tmp_path / "in.h5")


def test_only_rare_images_need_the_extra_codecs(tmp_path, monkeypatch):
    pixels = np.arange(4 * 5 * 6, dtype=np.uint16).reshape(4, 5, 6)
    tifffile.imwrite(tmp_path / "lzw.tif", pixels, compression="lzw", photometric="minisblack")
    tifffile.imwrite(tmp_path / "zlib.tif", pixels, compression="zlib", photometric="minisblack")
    for name, image in ("grey", pixels[0]), ("colour", pixels[..., :3].copy()):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").write_bytes(imagecodecs.png_encode(image))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    np.testing.assert_array_equal(opened(tmp_path / "zlib.tif").values, pixels)
    np.testing.assert_array_equal(opened(tmp_path / "grey").values, pixels[:1])
    for name in "lzw.tif", "colour", "colour/0.png":
        with pytest.raises(InputError, match=r"needs imagecodecs; run pip install '\.\[codecs\]'"):
            opened(tmp_path / name)


def test_what_is_too_large_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "MOST_TEXT_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 300))
    (tmp_path / "line.csv").write_bytes(b"1," * 8_100_000)
    (tmp_path / "cell.csv").write_text("a,b\n1,2\n3," + "x" * 200_000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**4), "f", chunks=True)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("sheet.xml", "")
        book.filelist[0].file_size = 10**9
    causes = "unpacks to", "a line of over", "a cell of over", "the limit is", "unpacks to"
    for name, cause in zip(
        ("a.csv.gz", "line.csv", "cell.csv", "a.h5", "a.xlsx"), causes, strict=True
    ):
        with pytest.raises(InputError, match=cause):
            opened(tmp_path / name)


def test_a_few_spectra_are_cleaned_by_their_background(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])
    random = np.random.default_rng(0)
    true = 50 + 200 * np.exp(-((np.arange(30) - random.uniform(9, 11, (10, 1))) ** 2))
    np.save(tmp_path / "in.npy", random.normal(true, 5))
    assert mcae("denoise", tmp_path / "in.npy", "-o", tmp_path / "out.npy").exit_code == 0
    assert np.std(np.load(tmp_path / "out.npy") - true) < 4


def test_many_files_share_one_model_and_a_bad_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])
    random, takes = np.random.default_rng(0), [tmp_path / name for name in ("a.csv", "b.xlsx")]
    true = (
        90 * np.sin(np.arange(300)[:, None] / 9 + np.arange(6)).reshape(2, 150, 6) * [[[1]], [[-1]]]
    )
    first, second = (pd.DataFrame(random.normal(part, 3), columns=MARKERS) for part in true)
    first.to_csv(takes[0], index=False)
    second[MARKERS[::-1]].to_excel(takes[1], index=False)
    (tmp_path / "bad.csv").write_text("u,v\n" + lines(NOISY[:, :2]))
    out = "-o", tmp_path / "clean", "--changes", tmp_path / "changes"
    assert_refused(mcae("denoise", *takes, tmp_path / "bad.csv", *out), "bad.csv: the file lacks")
    assert "2 clip(s), told apart by file" in mcae("denoise", *takes, *out).stdout
    cleaned = pd.read_csv(tmp_path / "clean/a.csv"), pd.read_excel(tmp_path / "clean/b.xlsx")
    assert np.std([part[MARKERS] for part in cleaned] - true) < 1.5
    assert list(cleaned[1]) == MARKERS[::-1]
    assert (tmp_path / "clean.html").is_file()
    assert pd.read_csv(tmp_path / "changes/b.xlsx.csv")["hip X"][0] == "smoothed"
    assert mcae("denoise", takes[0], "-o", f"{tmp_path}/one/", "--no-temporal").exit_code == 0
    assert (tmp_path / "one/a.csv").is_file()
