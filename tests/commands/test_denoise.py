import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import assert_refused, contents, inae, mcae
from PIL import Image
from playwright.sync_api import sync_playwright

from inae_jax import InAE
from mcae_jax import MCAE
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.formats.folder import SampleFolder
from mcae_jax.storage.atomic import locked

HOSTILE = "<img src=x onerror=alert(1)>$\\frac$"
NAMES = [HOSTILE, *(f"c{index}" for index in range(1, 25))]
GERMAN = {"sep": ";", "decimal": ",", "encoding": "cp1252"}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A Windows file with a title, ids, a clock and gaps, denoised with its model saved."""
    folder, random = tmp_path_factory.mktemp("work"), np.random.default_rng(0)
    clean = 120 + 15 * random.normal(size=(1000, 2)) @ random.normal(size=(2, 25))
    noisy = (clean + random.normal(0, 5, clean.shape)).round(3)
    noisy[random.random(clean.shape) < 0.03] = np.nan
    noisy[5, 0] = 999
    table = pd.DataFrame(noisy, columns=NAMES)
    table.insert(0, "Prüfung", [f"{index:05}" for index in range(1000)])
    table.insert(1, "Uhr", np.arange(1000) / 120)
    table["note"] = ["</table><script>alert(1)</script>", "b"] * 500
    text = "Messung 1\r\n" + table.to_csv(index=False, lineterminator="\r\n", sep=";", decimal=",")
    (folder / "in.csv").write_bytes(text.encode("cp1252"))
    fitting = "--save-model", folder / "model", "--max-steps", 1, "--color-by", "note"
    fitting += "--changes", folder / "changes.csv", "--replace-jumps"
    result = mcae("denoise", folder / "in.csv", "-o", folder / "out.csv", *fitting)
    assert result.exit_code == 0, result.stderr
    assert "Kept as they are: 3 column(s) (Prüfung, Uhr, note)" in result.stdout
    return folder, table, clean


def test_the_file_comes_back_cleaner_and_otherwise_the_same(work):
    folder, table, clean = work
    before, after = (
        pd.read_csv(folder / name, skiprows=1, dtype=str, **GERMAN)
        for name in ("in.csv", "out.csv")
    )
    pd.testing.assert_frame_equal(before.drop(columns=NAMES), after.drop(columns=NAMES))
    assert (folder / "out.csv").read_bytes().startswith("Messung 1\r\nPrüfung;".encode("cp1252"))
    values = pd.read_csv(folder / "out.csv", skiprows=1, **GERMAN)[NAMES]
    expected = MCAE.load(folder / "model").denoise(table[NAMES], keep_jumps=False)
    np.testing.assert_allclose(values, expected, atol=0.03)
    assert np.std(values.to_numpy() - clean) < 2


def test_each_cell_is_marked_with_what_was_done_to_it(work):
    folder, table, _ = work
    marks = pd.read_csv(folder / "changes.csv", skiprows=1, dtype=str, **GERMAN)
    expected = np.where(table[NAMES].isna(), "filled", "smoothed")
    expected[5, 0] = "replaced"
    assert (list(marks), list(marks["Prüfung"])) == (list(table), list(table["Prüfung"]))
    np.testing.assert_array_equal(marks[NAMES], expected)


def applied_to(rows, work, tmp_path, *options):
    """What the command prints and writes with the saved model."""
    np.save(tmp_path / "x.npy", rows)
    files = tmp_path / "x.npy", "-o", tmp_path / "o.npy", "--changes", tmp_path / "c.npy"
    result = mcae("denoise", *files, "--model", work[0] / "model", "--force", *options)
    assert result.exit_code == 0, result.stderr
    return result.stdout, np.load(tmp_path / "o.npy"), np.load(tmp_path / "c.npy")


def test_a_saved_model_reports_on_the_file_at_hand(work, tmp_path):
    _, table, clean = work
    rows = table[NAMES][:74].to_numpy()
    said, result, marks = applied_to(rows, work, tmp_path)
    assert "Denoising helps" in said
    assert f"Cells: {np.isnan(rows).sum()} missing, 1 flagged" in said
    assert (result[5, 0], marks[5, 0]) == (999, 0)
    said, result, marks = applied_to(rows, work, tmp_path, "--noise", 0)
    assert "Left unchanged" in said
    np.testing.assert_array_equal(marks, 2 * np.isnan(rows))
    faint = clean[:200] + np.random.default_rng(1).normal(0, 0.1, (200, 25))
    said, result, _ = applied_to(faint, work, tmp_path)
    assert np.std(result - clean[:200]) < 0.1
    assert "a standard deviation of 0.09" in said or "a standard deviation of 0.1" in said


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("RGB", "webp"), ("RGBA", "png")])
def test_grey_images_are_one_channel_however_they_are_saved(work, tmp_path, mode, suffix):
    folder, table, _ = work
    samples = table[NAMES].dropna()[10:22].to_numpy().clip(0, 255).astype(np.uint8)
    (source := tmp_path / "in").mkdir()
    for index, sample in enumerate(samples.reshape(-1, 5, 5)):
        Image.fromarray(sample).convert(mode).save(source / f"{index}.{suffix}", lossless=True)
    assert SampleFolder(source, ReadOptions()).values.shape[3:] == (2,) * (mode == "RGBA")
    assert SampleFolder(source, ReadOptions(model_size=75)).values.ndim == 4
    if mode != "RGBA":
        result = mcae("denoise", source, "-o", tmp_path / "out", "--model", folder / "model")
        assert result.exit_code == 0, result.stderr
        written = [Image.open(tmp_path / "out" / f"{i}.{suffix}").convert("L") for i in range(12)]
        expected = applied_to(samples, work, tmp_path)[1]
        np.testing.assert_array_equal(np.stack(written).reshape(12, 25), expected)


def test_a_saved_model_finds_its_columns_by_name(work, tmp_path):
    folder, table, _ = work
    model = "--model", folder / "model"
    table[:30].iloc[:, ::-1].to_csv(tmp_path / "turned.csv", index=False)
    assert mcae("embed", tmp_path / "turned.csv", "-o", tmp_path / "z.csv", *model).exit_code == 0
    codes = pd.read_csv(tmp_path / "z.csv")
    assert list(codes) == ["note", "Uhr", "Prüfung", "mcae0", "mcae1"]
    expected = MCAE.load(folder / "model").transform(table[:30][NAMES])
    np.testing.assert_allclose(codes.iloc[:, 3:], expected, atol=1e-5)
    table.drop(columns=["c3", "c9"]).to_csv(tmp_path / "few.csv")
    assert_refused(
        mcae("denoise", tmp_path / "few.csv", "-o", tmp_path / "o.csv", *model), "c3, c9"
    )


@pytest.mark.parametrize("kind", ["npy", "npz", "images", "demonstrations"])
def test_arrays_and_folders_keep_their_format(work, tmp_path, kind):
    folder, table, _ = work
    samples = (
        table[NAMES].dropna()[10:22].to_numpy().clip(0, 255).astype(np.uint8).reshape(-1, 5, 5)
    )
    source, out = (tmp_path / f"{name}{'.' + kind if 'np' in kind else ''}" for name in "ab")
    if kind == "npy":
        np.save(source, samples.astype(np.float32))
    elif kind == "npz":
        np.savez(source, x=samples, labels=np.arange(12))
    else:
        source.mkdir()
        for index, sample in enumerate(samples):
            if kind == "images":
                Image.fromarray(sample).save(source / f"{index}.PNG")
            else:
                np.save(source / f"{index}.npy", sample)
    assert mcae("denoise", source, "-o", out, "--model", folder / "model").exit_code == 0
    if kind == "npz":
        assert np.load(out)["labels"].tolist() == list(range(12))
    result = {
        "npy": lambda: np.load(out),
        "npz": lambda: np.load(out)["x"],
        "images": lambda: np.stack([Image.open(out / f"{i}.PNG") for i in range(12)]),
        "demonstrations": lambda: np.stack([np.load(out / f"{i}.npy") for i in range(12)]),
    }[kind]()
    expected = MCAE.load(folder / "model").denoise(
        pd.DataFrame(samples.reshape(12, 25), None, NAMES), noise="auto"
    )
    assert (result.shape, result.dtype) == (samples.shape, "f4" if kind == "npy" else "u1")
    np.testing.assert_allclose(
        result.reshape(12, 25).clip(0, 255), expected.clip(0, 255), atol=0.51
    )


def test_features_are_the_estimators(work, tmp_path):
    folder, table, _ = work
    fitting = "--hidden", 3, "--steps-per-round", 1, "--save-model", tmp_path / "model"
    assert inae("features", folder / "in.csv", "-o", tmp_path / "f.csv", *fitting).exit_code == 0
    features = pd.read_csv(tmp_path / "f.csv", **GERMAN)
    assert list(features) == ["Prüfung", "Uhr", "note", "inae0", "inae1", "inae2"]
    expected = InAE.load(tmp_path / "model").transform(table[NAMES].fillna(table[NAMES].mean()))
    np.testing.assert_allclose(features.iloc[:, 3:], expected, atol=1e-5)
    row = int(np.argmax(table[NAMES].isna().any(axis=1)))
    table[row : row + 1].to_csv(tmp_path / "one.csv", index=False)
    alone = tmp_path / "one.csv", "-o", tmp_path / "g.npy", "--model", tmp_path / "model"
    assert inae("features", *alone).exit_code == 0
    np.testing.assert_allclose(np.load(tmp_path / "g.npy")[0], expected[row], atol=1e-5)


def test_mistakes_are_one_line_and_change_nothing(work, tmp_path):
    folder, *_ = work
    source, out, model = folder / "in.csv", tmp_path / "o.csv", folder / "model"
    np.save(tmp_path / "pickled.npy", np.array([[{}]]), allow_pickle=True)
    np.savez(tmp_path / "two.npz", a=np.eye(5), b=np.eye(5))
    (tmp_path / "short.csv").write_text("a,b\n1.5,2.5\n")
    (tmp_path / "thesis.html").write_text("<p>Mine")
    before = contents(folder), contents(tmp_path)
    for arguments, cause in [
        ((source, "-o", folder / "out.csv"), "out.html already exist; add --force"),
        ((source, "-o", tmp_path / "thesis.csv", "--force"), "thesis.html, which is not one"),
        ((source, "-o", tmp_path / ("x" * 300 + ".csv")), "too long"),
        ((source, "-o", out, "--save-model", tmp_path / ("x" * 300)), "too long"),
        ((source, "-o", folder / "out.tsv"), "out.html already exists"),
        ((source, "-o", out, "--save-model", model), "already exists"),
        ((source, "-o", out, "--model", model, "--dim", 2), "cannot go with --dim"),
        ((source, "-o", out, "--model", model, "--keep", "x"), "cannot go with --columns"),
        ((source, "-o", out, "--changes", source, "--force"), "is the input"),
        ((source, "-o", out, "--changes", out), "keep them apart"),
        ((source, "-o", out, "--changes", folder / "changes.csv"), "already exists"),
        ((source, "-o", out, "--changes", tmp_path / "c.npy"), "a table goes in"),
        ((source, "-o", out, "--model", model, "--noise", -1), "noise: "),
        ((source, "-o", out, "--model", tmp_path), "holds no run.json"),
        ((source, "-o", out, "--save-model", tmp_path), "keep them apart"),
        ((source, "-o", out, "--dim", 99), "only 25"),
        ((source, "-o", tmp_path / "no" / "o.csv"), "does not exist"),
        ((source, "-o", tmp_path / "o.npy"), "a table goes in"),
        ((tmp_path / "absent.csv", "-o", out), "does not exist"),
        ((tmp_path / "short.csv", "-o", out), "needs 4 rows"),
        ((tmp_path / "pickled.npy", "-o", out), "Python objects"),
        ((tmp_path / "two.npz", "-o", out), "--array"),
    ]:
        result = mcae("denoise", *arguments)
        assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr
    for command, verb in (mcae, "embed"), (inae, "features"):
        assert_refused(command(verb, source, "-o", source, "--force"), "is the input")
    assert_refused(mcae("embed", source, "-o", out, "--keep-jumps"), "are for denoise")
    with ThreadPoolExecutor(1) as other, ExitStack() as held:
        other.submit(held.enter_context, locked(out, replaced=True)).result()
        assert_refused(mcae("denoise", source, "-o", out, "--force"), "another run is using")
        other.submit(held.close).result()
    assert (contents(folder), contents(tmp_path)) == before


def test_a_model_that_cannot_be_saved_is_kept_elsewhere(work, tmp_path, monkeypatch):
    def save(self, folder):
        if Path(folder).parent == tmp_path:
            raise OSError("No space left on device")
        usual_save(self, folder)

    folder, table, _ = work
    model, usual_save, out = MCAE.load(folder / "model"), MCAE.save, tmp_path / ("ü" * 120 + ".csv")
    (tmp_path / "spare").mkdir()
    table[:30].to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "spare"))
    monkeypatch.setattr("mcae_jax.commands.denoise.command._fit", lambda *_: model)
    monkeypatch.setattr(MCAE, "save", save)
    result = mcae("denoise", tmp_path / "in.csv", "-o", out, "--save-model", tmp_path / "model")
    (spare,) = (tmp_path / "spare").glob("model-*")
    assert_refused(result, f"(No space left on device); it is in {spare}")
    assert (MCAE.load(spare).summary(), len(pd.read_csv(out))) == (model.summary(), 30)


def test_ctrl_c_leaves_the_old_file_and_no_other(work, tmp_path, monkeypatch):
    def interrupt(findings):
        raise KeyboardInterrupt

    folder, *_ = work
    (tmp_path / "o.csv").write_text("old")
    monkeypatch.setattr("mcae_jax.commands.denoise.command.render", interrupt)
    arguments = folder / "in.csv", "-o", tmp_path / "o.csv", "--model", folder / "model", "--force"
    assert mcae("denoise", *arguments).exit_code == 130
    assert contents(tmp_path) == {tmp_path / "o.csv": b"old"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_page_opens_offline_and_shows_a_users_words_as_text(work):
    url, events = (work[0] / "out.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for kind in "console", "pageerror", "dialog", "request":
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(url)
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        text, scripts = page.inner_text("body"), page.locator("script").count()
    assert (events, scripts) == ([url], 0)
    assert len(widths) >= 4
    assert min(widths) > 100
    assert text.index("Denoising helps") < text.index("The largest") < text.index("Before and")
    assert f"Move\t\nrow 8\t{HOSTILE}\t999" in text
    assert "</table><script>alert(1)</script>" in text


@pytest.mark.parametrize(("command", "name"), [("denoise", "o.npy"), ("embed", "o.csv")])
def test_a_large_array_goes_through_in_blocks(work, tmp_path, monkeypatch, command, name):
    folder, table, _ = work
    np.save(tmp_path / "x.npy", table[NAMES])
    monkeypatch.setattr("mcae_jax.files.formats.numpy_files.MOST_DOCUMENT_VALUES", 100)
    monkeypatch.setattr("mcae_jax.files.arrays.SAMPLED_ROWS", 50)
    monkeypatch.setattr("mcae_jax.files.arrays.BLOCK_VALUES", 7000)
    result = mcae(command, tmp_path / "x.npy", "-o", tmp_path / name, "--model", folder / "model")
    assert "Only 50 of them" in result.stdout
    if command == "denoise":
        assert f"Cells: {table[NAMES].isna().to_numpy().sum()} missing, 1 flag" in result.stdout
    model = MCAE.load(folder / "model")
    read, apply = (pd.read_csv, model.transform) if command == "embed" else (np.load, model.denoise)
    np.testing.assert_allclose(read(tmp_path / name), apply(table[NAMES]), atol=1e-3)
