"""Whatever a file holds, a reader gives sound values or a clear refusal."""

import gzip
import io
import os
import random
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from command_line import assert_refused, inae, mcae
from PIL import Image
from round_trip_tables import TABLES
from scipy.io import savemat

from mcae_jax.commands.configs import load_config
from mcae_jax.commands.data.sources import read_source
from mcae_jax.errors import InputError
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.registry import open_document
from mcae_jax.runs import RunSettings
from mcae_jax.settings import DataSettings

CASES = int(os.environ.get("FUZZ_CASES", 100))
PIXELS = np.random.default_rng(0).integers(0, 255, (4, 3, 3), np.uint8)
TOKENS = [*(bytes([byte]) for byte in b"\0\xff\n\r\t ,;.\"'#-:[{&*9"), b"\xff\xff\xff\x7f"]
TOKENS += [b"1e999", b"nan", b"99999999999", b"\n\n", b"!!int ", b"!!set ", b"\xef\xbb\xbf"]


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return saved(lambda file: np.lib.format.write_array_header_1_0(file, header))


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", content)
    return buffer.getvalue()


IDX = struct.pack(">HBB3I", 0, 8, 3, *PIXELS.shape) + PIXELS.tobytes()
PNG = saved(lambda file: Image.fromarray(PIXELS).save(file, "png"))
POSE = "".join(f"{x} {y} {z} 0\n" for x, y, z in np.random.default_rng(0).integers(1, 9, (25, 3)))
SAMPLES = {
    "x.npy": saved(lambda file: np.save(file, PIXELS / 2)),
    "x.npz": saved(lambda file: np.savez_compressed(file, train=PIXELS)),
    "x.idx": IDX,
    "x.gz": gzip.compress(IDX, mtime=0),
    "x.bin": bytes(3073),
    "x.mat": saved(lambda file: savemat(file, {"X": PIXELS[..., None], "y": [[1]]})),
    "x.amat": b"0.5 " * 784 + b"3\n",
    "x.skeleton": f"1\n1\n7205 0 1\n25\n{POSE}".encode(),
    "x.csv": b'A title\nid,x,y,note\n01,1.5,2.25,"a, b"\n02,,0.75,c\n03,-3.5,1e-2,\nTotal,1,2,\n',
    "x.tsv": "scorer;n;n\r\nbodyparts;é;é\r\ncoords;x;y\r\n0;1,5;2,5\r\n1;3,1;4%\r\n".encode(),
    "folder/x.png": PNG,
    "x.yaml": b"extends: sine\ndata: &d {noise: 1e-1}\nmodel:\n  hidden: [8, 8]\nseed: 2020\n",
}


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        # Half of the changes fall near the start, where the headers are.
        at = chance.randrange(min(len(data), chance.choice([200, 10**6])) + 1)
        piece = chance.choice([chance.choice(TOKENS), chance.randbytes(1), b"", data[at : at + 9]])
        data[at : at + chance.choice([0, 1, len(piece), len(piece), 9, len(data)])] = piece
    return bytes(data)


def read(path):
    if path.suffix == ".yaml":
        return load_config(RunSettings, "mcae", str(path))
    if path.suffix not in (".csv", ".tsv", ".png", ".npz"):
        return np.isfinite(read_source(DataSettings(source=str(path)))[0].values).all()
    document = open_document(path.parent if path.suffix == ".png" else path, ReadOptions())
    if path.suffix in (".csv", ".tsv"):
        document.write(path.with_stem("out"), document.values + 1, np.ones(len(document.names)))
    return not np.isinf(document.values).any()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    path, refused = tmp_path / name, 0
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(SAMPLES[name])
    assert read(path)
    for seed in range(CASES // 10 if name == "x.mat" else CASES):  # Each starts a process.
        path.write_bytes(mutated(SAMPLES[name], random.Random(seed)))
        try:
            assert read(path)
        except InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize("name", ["parts.xlsx", "int96.parquet"])
def test_a_damaged_table_is_refused_when_it_is_read_or_not_at_all(tmp_path, name):
    TABLES[name][0](path := tmp_path / name, 0)
    whole, refused = path.read_bytes(), 0
    for seed in range(CASES // 2):
        chance = random.Random(seed)
        if path.suffix == ".xlsx":  # Inside the archive, whose checksums would catch the rest.
            with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(path, "w") as new:
                hit = chance.choice(["xl/data.xml", "xl/workbook.xml", *old.namelist()])
                for part in old.namelist():
                    data = old.read(part)
                    new.writestr(part, mutated(data, chance) if part == hit else data)
        else:
            at = chance.randrange(len(whole))
            path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        try:
            document = open_document(path, ReadOptions())
        except InputError:
            refused += 1
        else:
            document.write(path.with_stem("out"), document.values + 1, np.ones(len(document.names)))
    assert refused


def test_damage_that_crashes_scipy_is_refused(tmp_path):
    pixels_tag = struct.pack("<2I", 2, PIXELS.size)
    path = tmp_path / "x.mat"
    path.write_bytes(SAMPLES["x.mat"].replace(pixels_tag, struct.pack("<2I", 0x7502, PIXELS.size)))
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("pgm", "<u2"), ("tif", ">u2")])
def test_16_bit_images_keep_their_values(tmp_path, suffix, dtype):
    pixels = PIXELS[0].astype(int) * 250
    Image.fromarray(pixels.astype(dtype)).save(tmp_path / f"x.{suffix}")
    document = open_document(tmp_path, ReadOptions())
    document.write(tmp_path / "out", document.values + 1, np.ones(9))
    np.testing.assert_array_equal(Image.open(tmp_path / f"out/x.{suffix}"), pixels + 1)


def test_a_tiff_of_32_bits_is_read_as_it_is(tmp_path):
    Image.fromarray(np.full((2, 2), 70_000, np.int32)).save(tmp_path / "x.tif")
    assert (open_document(tmp_path, ReadOptions()).values == 70_000).all()


def huge_png():
    chunk = b"IHDR" + struct.pack(">2I", 9000, 9000) + PNG[24:29]
    return PNG[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG[33:]


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
TOO_LARGE = {
    "x.npy": (npy_header((10**6, 10**5)), "cut off"),
    "x.npz": (zipped(npy_header((10**4, 10**4))), "promises 400,000,000 bytes"),
    "full.npz": (
        saved(lambda file: np.savez_compressed(file, np.zeros((8000, 8000), np.uint8))),
        "the limit is 50,000,000",
    ),
    "x.idx": (struct.pack(">HBB2I", 0, 8, 2, 20_000, 20_000), "promises 400,000,000 bytes"),
    "x.gz": (gzip.compress(struct.pack(">HBB2I", 0, 8, 2, 10**6, 10**6)), "the limit is"),
    "x.skeleton": (b"999999999\n999999999\n", "ends early"),
    "folder/x.png": (huge_png(), "the limit is 50,000,000"),
    "x.csv": ((b"1.5," * 2000 + b"\n") * 200 + b"1\n" * 30_000, "the limit"),
    "aliases.yaml": (ALIASES.encode(), "expands to over"),
    "loop.yaml": (b"a: &a [*a]", "expands to over"),
    "deep.yaml": (b"a: " + b"[" * 600, "expands to over"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_small_file_cannot_claim_much_memory(tmp_path, name):
    (content, cause), path = TOO_LARGE[name], tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        (mcae, "train sine model.latent_dim=5000", "1024"),
        (mcae, "train sine model.hidden=[60000,60000]", "parameters; the limit"),
        (mcae, "train sine data.train_rows=10000000000", "in memory; the limit"),
        (mcae, "train sine train.epochs=10000000000", "steps; the limit"),
        (mcae, "train sine model.hidden=[65536] model.width=100", "units; the limit"),
        (mcae, "train sine data.source=~nobody-here/x.npy", "is missing"),
        (inae, "train moons model.hidden=[12000,12000,12000]", "parameters; the limit"),
        (inae, "train moons model.copies=1000000000", "100"),
        (inae, "train moons model.rounds=1000000000", "steps; the limit"),
        (mcae, "experiment table1 seeds=1000000000", "1000"),
        (inae, "train moons model.hidden=[60000,60000]", "parameters; the limit"),
        (inae, "train moons data.dimension=200000 data.train_rows=10000", "the limit"),
    ],
)
def test_a_config_past_a_limit_is_refused(tmp_path, command, arguments, cause):
    assert_refused(command(*arguments.split(), "--out", tmp_path / "out"), cause)
    assert not (tmp_path / "out").exists()
