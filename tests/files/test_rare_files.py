"""Files with an index, labels or further pictures that a plain reading would lose."""

import io
import json
import struct

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from round_trip_arrays import make_ome

from mcae_jax.commands.denoise.findings import choose_timing
from mcae_jax.errors import InputError
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.views import open_sources

PIXELS = np.random.default_rng(0).integers(50, 200, (24, 32, 3), np.uint8)


def written(path, out):
    """With 9 added to each value."""
    (document := open_sources([path], ReadOptions())).check_output(out)
    document.write(out, document.values + 9, np.full(document.values[0].size, 1e-4))
    return out


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(draft := io.BytesIO(), "JPEG", **options)
    return draft.getvalue()


def with_second_picture(first, second, order):
    """The index follows the tables, so it moves when the notes are gathered."""
    at, size = first.index(b"\xff\xda"), len(first) + 78
    index = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}IH", 8, 2)
    index += struct.pack(f"{order}HHIIHHIII", 0xB001, 4, 1, 2, 0xB002, 7, 32, 38, 0)
    index += struct.pack(f"{order}8I", 0x030000, size, 0, 0, 0, len(second), size - at - 8, 0)
    return first[:at] + b"\xff\xe2\0\x4cMPF\0" + index + first[at:] + second


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"xmp": b' hdrgm:Version="1.0"'}])
def test_a_jpeg_keeps_its_preview_or_gain_map_and_what_follows(order, options, tmp_path):
    first, second = jpeg(PIXELS, comment=b"\xff\xd9", **options), jpeg(PIXELS[::2, ::2])
    (path := tmp_path / "in.jpg").write_bytes(with_second_picture(first, second, order) + b"video")
    content = written(path, out := tmp_path / "out.jpg").read_bytes()
    with Image.open(path) as before, Image.open(out) as after:
        np.testing.assert_allclose(after, (np.asarray(before) + 9.0).clip(max=255), atol=4)
        assert after.format == before.format
        main, other = after._getmp()[0xB002]
    assert content[main["Size"] :] == second + b"video"
    assert content.index(b"MPF\0") + 4 + other["DataOffset"] == main["Size"]
    assert other["Size"] == len(second)


def test_a_stereo_pair_is_refused_but_not_an_index_that_leads_nowhere(tmp_path):
    pair = with_second_picture(jpeg(PIXELS), second := jpeg(PIXELS[::-1]), "<")
    (path := tmp_path / "in.jpg").write_bytes(pair)
    with pytest.raises(InputError, match="several frames"):
        written(path, tmp_path / "out.jpg")
    path.write_bytes(pair.removesuffix(second))
    with Image.open(written(path, tmp_path / "out.jpg")) as after:
        assert np.mean(after) == pytest.approx(PIXELS.mean() + 9, abs=1)


def micro_manager(path, frames, description):
    """With the header, the index and the 13 tags a page of its multipage format."""
    summary = json.dumps({"MicroManagerVersion": "2", "Frames": len(frames)}).encode().ljust(64)
    count, (height, width), notes = len(frames), frames[0].shape, description.encode() + b"\0"
    starts = [104 + page * (162 + frames[0].nbytes) for page in range(count + 1)]
    index = struct.pack("<2I", 3453623, count)
    index += b"".join(struct.pack("<5I", 0, 0, t, 0, at) for t, at in enumerate(starts[:-1]))
    header = 104, 54773648, starts[-1], 0, 0, 0, 0, 2355492, len(summary)
    content = b"II*\0" + struct.pack("<9I", *header) + summary
    for frame, at, following in zip(frames, starts, [*starts[1:-1], 0], strict=False):
        tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: at + 162, 274: 1, 277: 1}
        entries = [(code, 4, 1, n) for code, n in (tags | {278: height, 279: frame.nbytes}).items()]
        entries += [(270, 2, len(notes), starts[-1] + len(index)), (296, 3, 1, 1)]
        entries += [(51123, 2, len(summary), 40)]
        content += struct.pack("<H", 13) + b"".join(
            struct.pack("<HHII", *e) for e in sorted(entries)
        )
        content += struct.pack("<I", following) + frame.tobytes()
    path.write_bytes(content + index + notes)


def test_a_micro_manager_stack_reads_back_as_written_or_is_refused(tmp_path):
    frames = PIXELS.T.astype("<u2")
    micro_manager(path := tmp_path / "a_MMStack.tif", frames, "one file")
    with tifffile.TiffFile(written(path, tmp_path / "clean.tif")) as file:
        assert file.series[0].kind == "mmstack"
        np.testing.assert_array_equal(file.asarray(), frames + 9)
    with pytest.raises(InputError, match="choose another folder"):
        written(path, tmp_path / "a_MMStack_clean.tif")

    make_ome(path := tmp_path / "t0.ome.tif", 0, own=0)
    with tifffile.TiffFile(path) as file:
        frames, description = (
            [page.asarray().astype("<u2") for page in file.pages],
            file.ome_metadata,
        )
    micro_manager(path, frames, description)
    with pytest.raises(InputError, match="Micro-Manager stack in several files"):
        written(path, tmp_path / "merged.ome.tif")


def measurements(**others):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=[*"abc"]).assign(
        **others
    )


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_truth_values_in_a_pandas_table_are_kept(layout, tmp_path):
    frame = measurements(ok=np.arange(30) % 3 == 0)
    frame.to_hdf(path := tmp_path / "in.h5", key="k", format=layout)
    expected = frame.assign(**(frame[[*"abc"]] + 9))
    pd.testing.assert_frame_equal(pd.read_hdf(written(path, tmp_path / "out.h5")), expected)
    converted = pd.read_csv(written(path, tmp_path / "out.csv")).drop(columns="index")
    pd.testing.assert_frame_equal(converted, expected)


MONTHS = pd.period_range("2020-01", periods=30, freq="M")


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("as_index", [False, True])
@pytest.mark.parametrize(
    "labels", [pd.Categorical(["rat", None, "mouse"] * 10), pd.Categorical(MONTHS), MONTHS]
)
def test_categories_and_periods_are_never_converted_to_their_codes(
    labels, as_index, layout, tmp_path
):
    frame = measurements(label=labels)
    try:
        (frame.set_index("label") if as_index else frame).to_hdf(
            path := tmp_path / "in.h5", key="k", format=layout
        )
        stored = pd.read_hdf(path)
    except (NotImplementedError, TypeError, ValueError, AttributeError):
        pytest.skip("this pandas cannot store them so")
    after = pd.read_hdf(written(path, tmp_path / "out.h5"))
    pd.testing.assert_frame_equal(after, stored.assign(**(stored[[*"abc"]] + 9)))
    if layout == "fixed" and "rat" in labels.tolist():
        cells = pd.read_csv(written(path, tmp_path / "out.csv"), keep_default_na=False)["label"]
        assert cells.tolist() == ["rat", "", "mouse"] * 10
    else:
        with pytest.raises(InputError, match="would lose 1 column"):
            written(path, tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("[Run]\nVial,3\n\n[Trace]\nPoints,600\nUnit,mV\nTime (min),Signal\n", "Signal"),
        ("", "column 2"),
    ],
)
def test_a_first_row_of_whole_numbers_is_no_header(head, name, tmp_path):
    times = np.arange(600) / 120
    signal = np.round(4 + 300 * np.sin(times) ** 2 + np.random.default_rng(0).normal(0, 5, 600))
    lines = (f"{time:.5f},{value:.0f}\n" for time, value in zip(times, signal, strict=True))
    (path := tmp_path / "trace.txt").write_text(head + "".join(lines))
    document = open_sources([path], options := ReadOptions())
    assert document.names == [name]
    np.testing.assert_array_equal(document.values[:, 0], signal)
    assert choose_timing(document, options, None, None)[1].clips or not head


@pytest.mark.parametrize("told", [None, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_one_peak_on_a_flat_baseline_shows_an_order_in_time(shuffled, told, tmp_path):
    times, random = np.arange(1500) / 120, np.random.default_rng(0)
    signal = 900 * np.exp(-(((times - 4) / 0.03) ** 2)) + random.normal(0, 5, 1500)
    table = pd.DataFrame({"time": times, "y": random.permutation(signal) if shuffled else signal})
    table.to_csv(path := tmp_path / "trace.csv", index=False)
    document = open_sources([path], options := ReadOptions())
    assert len(choose_timing(document, options, told, None)[1].clips) == (not shuffled)
