"""Awkward files of arrays, images and markers, each with a reader that uses none of our code.

`make(path, seed)` writes one. `read(path)` gives the samples, and all else that the file holds.
"""

import hashlib
import json
import struct
import zipfile
import zlib
from functools import partial

import ezc3d
import h5py
import imagecodecs
import numpy as np
import pandas as pd
import tables
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from scipy.io import loadmat, savemat

EXIF = {271: "A maker", 274: 6, 34665: {33434: 0.25, 36867: "2020:01:31 08:30:00"}}


def numbers(seed, shape, dtype):
    """Floats have gaps, and 64-bit whole numbers have a column that no float holds."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    array = random.uniform(20, 200 if dtype.itemsize == 1 else 3000, shape).astype(dtype)
    if dtype.kind == "f":
        array.reshape(len(array), -1)[random.integers(len(array), size=2), 1] = np.nan
    elif dtype.itemsize == 8:
        array[..., 0] = 1_700_000_000_000_000_001 + 2 * random.integers(10**9, size=shape[:-1])
    return array


def make_npy(path, seed, dtype):
    np.save(path, np.asfortranarray(numbers(seed, (9, 5), dtype)))


def read_npy(path):
    array = np.load(path)
    return array, (array.dtype, array.flags.f_contiguous)


def make_npz(path, seed):
    others = {"who": np.array(["é"] * 9), "stamps": numbers(seed, (9, 1), "u8").ravel()}
    np.savez_compressed(path, x=numbers(seed, (9, 5), "i8"), **others)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.json", "{}")
        archive.comment = b"by hand"


def read_npz(path):
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        members = [(m.filename, m.compress_type, m.date_time) for m in archive.infolist()]
        others = [archive.read(name) for name in archive.namelist() if name != "x.npy"]
        return arrays["x"], (members, others, archive.comment)


def make_idx(path, seed):
    array = numbers(seed, (9, 4, 5), "u1")
    path.write_bytes(struct.pack(">HBB3I", 0, 8, 3, *array.shape) + array.tobytes())


def read_idx(path):
    is_npy = path.suffix == ".npy"
    array = np.load(path) if is_npy else np.fromfile(path, "u1", offset=16).reshape(9, 4, 5)
    return array, array.dtype


def make_hdf5(path, seed, dtype, shape=(9, 5), order=(0, 1), matlab=False, **attributes):
    with h5py.File(path, "w", userblock_size=512) as file:
        data = numbers(seed, shape, dtype).transpose(np.argsort(order))
        file.create_dataset("tracks", data=data, compression="gzip").attrs.update(attributes)
        file["node_names"] = np.array([*"abc"], "S")
        file["more/stamps"] = numbers(seed, (9, 1), "u8")
        file["more"].attrs["unit"] = np.bytes_("ns")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" if matlab else b"a user's block")


def read_hdf5(path, order=(0, 1)):
    with tables.open_file(path) as file:
        nodes = [
            (
                node._v_pathname,
                {name: str(node._v_attrs[name]) for name in node._v_attrs._f_list()},
                isinstance(node, tables.Leaf) and (node.dtype, node.byteorder, str(node.filters)),
            )
            for node in file.walk_nodes()
        ]
        others = file.root.node_names.read().tolist(), file.root.more.stamps.read().tolist()
        return file.root.tracks.read().transpose(order), (nodes, others, path.read_bytes()[:512])


def make_frame(path, seed, layout):
    frame = pd.DataFrame(numbers(seed, (9, 4), "f8"), [f"img{n}.png" for n in range(9)], [*"abcd"])
    frame["stamp"], frame["day"] = numbers(seed, (9, 1), "i8"), pd.Timestamp("2020-01-31")
    frame.assign(who="é").to_hdf(path, key="k", format=layout, data_columns=["d"])


def read_frame(path):
    frame = pd.read_hdf(path)
    return frame[[*"abcd"]].to_numpy(), (frame.drop(columns=[*"abcd"]).to_csv(), [*frame.dtypes])


def mat_part(code, data, order="<"):
    return struct.pack(f"{order}2I", code, len(data)) + data + bytes(-len(data) % 8)


def mat_matrix(name, array, flags, code, order="<"):
    parts = [
        (6, struct.pack(f"{order}2I", flags, 0)),
        (5, struct.pack(f"{order}{array.ndim}i", *array.shape)),
        (1, name),
        (code, array.astype(array.dtype.newbyteorder(order)).tobytes("F")),
    ]
    return mat_part(14, b"".join(mat_part(*part, order) for part in parts), order)


def make_mat_with_string(path, seed, order):
    """A global matrix of doubles that is stored as 16-bit numbers, and a string object."""
    x = mat_matrix(b"x", numbers(seed, (9, 5), "i2"), 0x400 | 6, 3, order)
    words = [(6, struct.pack(f"{order}2I", 17, 0)), (1, b"who"), (1, b"MCOS"), (1, b"string")]
    handle = mat_matrix(b"", np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4").T, 13, 6, order)
    string = mat_part(14, b"".join(mat_part(*word, order) for word in words) + handle, order)
    objects = mat_matrix(b"", numbers(seed, (8, 9), "u1"), 9, 2, order)
    header = struct.pack(f"{order}Q2H", 128 + len(x + string), 0x100, 0x4D49)
    path.write_bytes(b"MATLAB 5.0 MAT-file".ljust(116) + header + x + string + objects)


def read_mat_with_string(path, order):
    content = path.read_bytes()
    (objects,) = struct.unpack_from(f"{order}Q", content, 116)
    (size,) = struct.unpack_from(f"{order}I", content, 132)
    held = loadmat(path, variable_names=["x"], mat_dtype=True)
    rest = content[:116], content[136 + size :], content[objects:], held["__globals__"]
    return held["x"], (rest, held["x"].dtype.name)


def make_mat(path, seed, dtype, **options):
    others = {"who": "me", "z": np.array([[1j, 2]]), "n": np.arange(9, dtype="i2")}
    savemat(path, {"first": np.eye(2), "x": numbers(seed, (9, 5), dtype), **others}, **options)


def read_mat(path):
    held = loadmat(path)
    x = held.pop("x")
    return x, (repr(held), x.dtype)


def c3d_floats(values, processor):
    values = np.asarray(values, ">f4" if processor == "mips" else "<f4")
    if processor == "dec":
        return (values * 4).reshape(-1).view("<u2").reshape(-1, 2)[:, ::-1].tobytes()
    return values.tobytes()


def make_c3d(path, seed, scale, processor="intel", frames=20, count=None):
    """Three markers and an angle, a spare label, two analog samples a frame, and an event.

    `count` is the parameter that counts the frames beyond 65,535.
    """
    order, floats = ">" if processor == "mips" else "<", partial(c3d_floats, processor=processor)
    random, short = np.random.default_rng(seed), min(frames, 65535)

    def entry(group, name, body):
        link = struct.pack(f"{order}H", len(body) + 3)
        return struct.pack("bb", len(name), group) + name.encode() + link + body + b"\0"

    def whole(*values):
        shape = [0] if len(values) == 1 else [1, len(values)]
        return bytes([2, *shape]) + struct.pack(f"{order}{len(values)}H", *values)

    def real(value):
        return b"\4\0" + floats(value)

    def words(*texts):
        return bytes([255, 2, 4, len(texts)]) + "".join(t.ljust(4) for t in texts).encode()

    point = {"USED": whole(4), "SCALE": real(scale), "RATE": real(50), "DATA_START": whole(4)}
    point |= {"FRAMES": real(frames) if count == "FRAMES" else whole(short)}
    point |= {"LABELS": words("hip", "toe", "ear", "bend", "none"), "ANGLES": words("bend")}
    point |= {"LONG_FRAMES": real(frames)} if count == "LONG_FRAMES" else {}
    analog = {"USED": whole(1), "RATE": real(100), "LABELS": words("Fz"), "GEN_SCALE": real(1)}
    analog |= {"SCALE": real(1), "OFFSET": whole(0)}
    ends = {
        "ACTUAL_START_FIELD": whole(1, 0),
        "ACTUAL_END_FIELD": whole(*divmod(frames, 2**16)[::-1]),
    }
    groups = {"POINT": point, "ANALOG": analog, "TRIAL": ends if count == "TRIAL" else {}}
    parameters = bytes([1, 80, 2, {"intel": 84, "dec": 85, "mips": 86}[processor]])
    for number, (group, members) in enumerate(groups.items(), 1):
        parameters += entry(-number, group, b"")
        parameters += b"".join(entry(number, name, body) for name, body in members.items())
    header = struct.pack(f"{order}BB5H", 2, 80, 4, 2, 1, short, 0) + floats(scale)
    header += struct.pack(f"{order}2H", 4, 2) + floats(50)
    header = header.ljust(298, b"\0") + struct.pack(f"{order}3H", 12345, 1, 0) + floats(0.2)
    cells = random.integers(200, 9000, (frames, 18))
    cells[random.integers(frames, size=2), 3] = -1
    data = floats(cells) if scale < 0 else cells.astype(f"{order}i2").tobytes()
    data += bytes(-len(data) % 512)
    path.write_bytes(
        (header.ljust(396, b"\0") + b"HEEL").ljust(512, b"\0")
        + parameters.ljust(1024, b"\0")
        + data
    )


def read_c3d(path, scale, processor="intel", frames=20, count=None):
    content, order = path.read_bytes(), ">" if processor == "mips" else "<"
    cells = np.frombuffer(content, order + ("f4" if scale < 0 else "i2"), frames * 18, 1536)
    rest = content[:1536], content[1536 + cells.nbytes :]
    if processor == "dec" and scale < 0:
        cells = cells.view("<u2").reshape(-1, 2)[:, ::-1].copy().view("<f4") / 4
    cells = cells.reshape(frames, 18)
    markers = cells[:, :12].reshape(frames, 3, 4)
    points = np.where(markers[..., 3:] < 0, np.nan, markers[..., :3] * (scale if scale > 0 else 1))
    if processor != "mips" and frames < 65535:  # What ezc3d can read.
        np.testing.assert_allclose(ezc3d.c3d(str(path))["data"]["points"][:3, :3].T, points)
    # A gap that is filled gets the residual 0.
    passed = cells[:, 12:].tobytes(), markers[..., 3].clip(min=0).tobytes()
    return points.reshape(frames, 9), (rest, hashlib.sha256(b"".join(passed)).digest())


def exif():
    tags = Image.Exif()
    tags.update(EXIF)
    return tags


def make_tiff(path, seed, shape, dtype, **options):
    notes = {"resolution": (3, 4), "extratags": [(65000, "s", 0, "a private tag", False)]}
    tifffile.imwrite(path, numbers(seed, shape, dtype), **notes, **options)


def make_tiff_with_exif(path, seed):
    """Pillow writes EXIF only without compression, so the one strip is packed afterwards."""
    pixels, tags = numbers(seed, (9, 7), "u1"), exif()
    del tags[274]
    Image.fromarray(pixels).save(path, exif=tags.tobytes())
    end, packed = path.stat().st_size, zlib.compress(pixels.tobytes())
    path.write_bytes(path.read_bytes() + packed)
    with tifffile.TiffFile(path, mode="r+") as file:
        for code, value in (259, 8), (273, end), (279, len(packed)):
            file.pages.first.tags[code].overwrite(value)


def read_tiff(path, encoding=()):
    """The pixels by libtiff and the tags by tifffile, but for those of the `encoding`."""
    with tifffile.TiffFile(path) as file:
        skipped = {273, 279, 324, 325, *encoding}
        tags = [
            {t.code: repr(t.value) for t in p.tags if t.code not in skipped} for p in file.pages
        ]
        pixels = np.stack([imagecodecs.tiff_decode(path.read_bytes(), i) for i in range(len(tags))])
        # libtiff's way from YCbCr and from CMYK to RGB gives other numbers.
        pixels = file.asarray() if file.pages.first.photometric in (5, 6) else pixels
    return (pixels[0] if len(tags) == 1 else pixels), tags


def ome_xml(names, own):
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0"><UUID FileName="{name}">urn:uuid:{t}</UUID></TiffData>'
        for t, name in enumerate(names)
    )
    sizes = f'SizeX="7" SizeY="6" SizeC="1" SizeZ="1" SizeT="{len(names)}"'
    return (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="urn:uuid:{own}"><Image ID="Image:0" Name="µ"><Pixels ID="Pixels:0" Type="uint16" '
        f'DimensionOrder="XYCZT" {sizes}><Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}'
        "</Pixels></Image></OME>"
    ).encode()


def make_ome(path, seed, own=2, **options):
    names = [path.name if t == own else f"t{t}.ome.tif" for t in range(5)]
    for t, (name, plane) in enumerate(zip(names, numbers(seed, (5, 6, 7), "u2"), strict=True)):
        described = {"description": ome_xml(names, t), "metadata": None}
        tifffile.imwrite(path.with_name(name), plane, **described, **options)


def read_ome(path):
    with tifffile.TiffFile(path) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        times = [plane["FirstT"] for plane in pixels["Pixels"].pop("TiffData")]
        return file.asarray(), (pixels, times)


def make_ome_folder(path, seed):
    path.mkdir()
    make_ome(path / "t2.ome.tif", seed)


def png_chunks(content):
    at = 8
    while at < len(content):
        size, kind = struct.unpack_from(">I4s", content, at)
        yield kind, content[at + 8 : at + 8 + size]
        at += size + 12


def make_png16(path, seed, channels):
    """Pillow cannot write 16-bit colour."""
    pixels = numbers(seed, (6, 7, channels), ">u2")
    chunks = [
        (b"IHDR", struct.pack(">2I5B", 7, 6, 16, {3: 2, 4: 6}[channels], 0, 0, 0)),
        (b"gAMA", struct.pack(">I", 45455)),
        *[(b"tRNS", bytes(6))] * (channels == 3),
        (b"IDAT", zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))),
        (b"tEXt", b"Exposure\0" + b"%d ms" % seed),
        (b"IEND", b""),
    ]
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
            for kind, data in chunks
        )
    )


def read_png16(path):
    chunks = [chunk for chunk in png_chunks(path.read_bytes()) if chunk[0] != b"IDAT"]
    channels = {2: 3, 6: 4}[chunks[0][1][9]]
    return imagecodecs.png_decode(path.read_bytes())[..., :channels], chunks


def make_image(path, seed, mode="RGB"):
    (text := PngImagePlugin.PngInfo()).add_itxt("Who", "é")
    (tags := exif())[274] = 5 + seed % 4
    notes = {"exif": tags, "dpi": (254, 254), "icc_profile": b"icc", "xmp": b"<x/>"}
    image = Image.fromarray(numbers(seed, (6, 7, 3), "u1")).convert(mode)
    image.save(path, **notes, pnginfo=text, comment="a note", lossless=True)


def read_image(path):
    with Image.open(path) as image:
        pixels = np.asarray(ImageOps.exif_transpose(image))
        return pixels, (image.mode, image.size, image.info)


def make_ppm(path, seed):
    path.write_bytes(b"P6\n# a note\n7 6\n4095\n" + numbers(seed, (6, 7, 3), ">u2").tobytes())


def read_ppm(path):
    content = path.read_bytes()
    return np.frombuffer(content[-252:], ">u2").reshape(6, 7, 3), content[:-252]


def folder_of(suffix, make, read):
    def make_all(path, seed):
        path.mkdir()
        (path / "about.json").write_text("{}")
        for number in range(4):
            make(path / f"{number}{suffix}", 4 * seed + number)

    def read_all(path):
        samples, rest = zip(*map(read, sorted(path.glob(f"*{suffix}"))), strict=True)
        return np.stack(samples), (rest, sorted(file.name for file in path.iterdir()))

    return make_all, read_all


def alone(read):
    def read_one(path):
        pixels, rest = read(path)
        return pixels[None], rest

    return read_one


def both(make, read, **options):
    return partial(make, **options), partial(read, **options)


def sleap(axes, **attributes):
    order = [axes.index(axis) for axis in ("frame", "track", "node", "xy")]
    make = partial(make_hdf5, dtype="f8", shape=(9, 2, 3, 2), order=order, **attributes)
    return make, partial(read_hdf5, order=order)


def tiff(shape, dtype, encoding=(), **options):
    options.setdefault("photometric", "rgb" if len(shape) == 4 else "minisblack")
    make = partial(make_tiff, shape=shape, dtype=dtype, **options)
    return make, partial(read_tiff, encoding=encoding)


FRAMES_FIRST, ANY_ORDER = ["frame", "track", "node", "xy"], ["node", "frame", "xy", "track"]
ARRAYS = {
    "floats.npy": (partial(make_npy, dtype=">f4"), read_npy),
    "stamps.npy": (partial(make_npy, dtype="i8"), read_npy),
    "stamps.npz": (make_npz, read_npz),
    "images.idx": (make_idx, read_idx),
    "stamps.h5": (partial(make_hdf5, dtype=">u8", unit=np.bytes_("ns")), read_hdf5),
    "sleap.h5": sleap(["track", "xy", "node", "frame"]),
    "sleap_frames_first.h5": sleap(FRAMES_FIRST, dims=np.bytes_(json.dumps(FRAMES_FIRST))),
    "sleap_any_order.h5": sleap(ANY_ORDER, dims=np.array(ANY_ORDER, "S")),
    "fixed.h5": (partial(make_frame, layout="fixed"), read_frame),
    "table.h5": (partial(make_frame, layout="table"), read_frame),
    "with_string.mat": both(make_mat_with_string, read_mat_with_string, order="<"),
    "big_endian.mat": both(make_mat_with_string, read_mat_with_string, order=">"),
    "stamps.mat": (partial(make_mat, dtype="i8", do_compression=True), read_mat),
    "version_4.mat": (partial(make_mat, dtype="f4", format="4"), read_mat),
    "version_7_3.mat": (
        partial(make_hdf5, dtype="i8", order=(1, 0), matlab=True),
        partial(read_hdf5, order=(1, 0)),
    ),
    **{
        f"{processor}_{kind}.c3d": both(make_c3d, read_c3d, scale=scale, processor=processor)
        for processor in ("intel", "dec", "mips")
        for kind, scale in (("floats", -0.1), ("integers", 0.25))
    },
    "plain.tif": tiff((5, 6, 7), ">i2"),
    "stamps.tif": tiff((5, 6, 7), "i8", compression="zlib"),
    "strips.tif": tiff((5, 6, 7), ">u2", compression="lzw", predictor=True, rowsperstrip=4),
    "tiles.tif": tiff((5, 20, 7), "f4", compression="zlib", predictor=True, tile=(16, 16)),
    "big.tif": tiff((5, 6, 7, 4), "u2", compression="packbits", bigtiff=True),
    "cmyk.tif": tiff((5, 6, 7, 4), "u1", photometric="separated"),
    "jpeg.tif": tiff((5, 16, 16, 3), "u1", (259, 262, 347, 530, 531, 532), compression="jpeg"),
    "exif.tif": (make_tiff_with_exif, read_tiff),
    "t2.ome.tif": (partial(make_ome, compression="zlib"), read_ome),
    "ome/": (make_ome_folder, lambda path: read_ome(path / "t0.ome.tif")),
    "colour16/": folder_of(".png", partial(make_png16, channels=3), read_png16),
    "alpha16/": folder_of(".png", partial(make_png16, channels=4), read_png16),
    "one.png": (make_image, alone(read_image)),
    "one.ppm": (make_ppm, alone(read_ppm)),
    "png/": folder_of(".png", make_image, read_image),
    "webp/": folder_of(".webp", make_image, read_image),
    "bmp/": folder_of(".bmp", make_image, read_image),
    "ppm/": folder_of(".ppm", make_ppm, read_ppm),
    "tif/": folder_of(".tif", make_tiff_with_exif, read_tiff),
    "npy/": folder_of(".npy", partial(make_npy, dtype="i8"), read_npy),
}
