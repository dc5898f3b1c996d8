"""Which files are taken for recordings, and along which tracks. Nothing here is fitted."""

import numpy as np
import pandas as pd
import pytest

from mcae_jax.commands.denoise.findings import choose_timing
from mcae_jax.denoiser.inputs import clips_of
from mcae_jax.errors import InputError
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.views import open_sources

SIZES = ["head", "fin", "height", "girth", "fork"]


@pytest.fixture
def read(tmp_path):
    def read(table, temporal=None):
        path, options = tmp_path / "in.csv", ReadOptions()
        if isinstance(table, np.ndarray):
            np.save(path := path.with_suffix(".npy"), table)
        elif isinstance(table, str):
            path.write_text(table)
        else:
            table.round(3).to_csv(path, index=False)
        return choose_timing(open_sources([path], options), options, temporal, None)

    return read


def fish(count=300):
    random = np.random.default_rng(0)
    length = random.lognormal(3, 0.35, count)
    sizes = length[:, None] * np.linspace(0.2, 1, 5) * random.normal(1, 0.02, (count, 5))
    species = random.choice(["bream", "pike", "perch"], count)
    return pd.DataFrame(sizes, columns=SIZES).assign(length=length, species=species)


def swinging(count, columns, seed=0):
    random = np.random.default_rng(seed)
    angles = np.arange(count)[:, None] * random.uniform(0.05, 0.2, columns)
    return 100 + 20 * np.sin(angles + seed) + random.normal(0, 0.5, angles.shape)


def tracks(label="TRACK_ID", clock="FRAME", step=1):
    parts = [
        pd.DataFrame(swinging(100, 2, track) + 60 * track, columns=["POSITION_X", "POSITION_Y"])
        .assign(**{label: track, clock: step * (np.arange(100) + 7 * track)})
        .drop([20, 50, 51])
        for track in range(4)
    ]
    return pd.concat(parts, ignore_index=True)


def photometry(codes, count=600):
    sources = np.arange(count) % len(codes)
    values = swinging(count, 2) + 15 * sources[:, None]
    table = pd.DataFrame(values, columns=["Region0G", "Region1G"])
    return table.assign(Timestamp=np.arange(count) / 40, LedState=np.array(codes)[sources])


SORTINGS = {
    "within species": lambda t: t.sort_values(["species", "length"]),
    "ascending": lambda t: t.sort_values("length"),
    "descending": lambda t: t.sort_values("length", ascending=False),
    "within small groups": lambda t: t.iloc[np.lexsort([t.length, np.arange(300) % 30])],
    "by a hidden size": lambda t: t.sort_values("length").drop(columns="length"),
    "by a sum": lambda t: t.iloc[np.argsort(t[SIZES].sum(axis=1))],
    "within hidden groups": lambda t: t.sort_values(["species", "length"])[SIZES],
    "with a row number": lambda t: t.sort_values(["species", "length"]).assign(id=range(300)),
    "as coordinates": lambda t: t.sort_values("length")[SIZES[:3]].set_axis([*"xyz"], axis=1),
    "by a runner's time": lambda t: t.sort_values("length").rename(columns={"length": "time"}),
}


@pytest.mark.parametrize("sorting", SORTINGS)
def test_a_sorted_table_is_read_as_it_is_when_shuffled(read, sorting):
    table = SORTINGS[sorting](fish())
    document, timing = read(table)
    shuffled, its_timing = read(table.sample(frac=1, random_state=0))
    assert not timing.clips
    assert (document.names, timing.note) == (shuffled.names, its_timing.note)


def test_the_user_can_say_that_sorted_rows_are_a_recording(read):
    assert read(fish().sort_values(["species", "length"]), temporal=True)[1].clips


def test_clusters_of_points_one_below_another_are_no_recording(read):
    random = np.random.default_rng(0)
    points = np.repeat(random.normal(0, 9, (5, 2)), 80, axis=0) + random.normal(size=(400, 2))
    table = pd.DataFrame(points, columns=["x", "y"])
    assert not read(table)[1].clips
    assert not read(table.assign(track=np.arange(400) // 80))[1].clips


def test_movement_needs_no_clock(read):
    walk = np.random.default_rng(0).normal(size=(400, 3, 2)).cumsum(axis=0)
    assert read(walk)[1].clips
    assert read(swinging(400, 5))[1].clips
    gait = swinging(400, 9).reshape(400, 3, 3)
    gait[..., 0] = np.random.default_rng(0).normal(2.5 * np.arange(400), 1, (3, 400)).T
    assert read(gait)[1].clips


@pytest.mark.parametrize("clock", ["time", "frame", "elapsed seconds"])
def test_a_decay_is_a_recording_by_its_clock(read, clock):
    random, times = np.random.default_rng(0), np.arange(300)
    table = pd.DataFrame(np.exp(-times[:, None] / [60, 90, 120]), columns=[*"abc"])
    table += random.normal(0, 0.01, table.shape)
    assert not read(table)[1].clips
    assert read(table.assign(**{clock: times}))[1].timeline.clock == clock


def test_an_uneven_clock_without_a_name_is_kept(read):
    stamps = np.random.default_rng(0).exponential(size=400).cumsum()
    table = pd.DataFrame(swinging(400, 4), columns=[*"abcd"]).assign(when=stamps)
    assert read(table)[0].names == [*"abcd"]


@pytest.mark.parametrize(
    "index", ["labeled-data/m1/img{:04}.png", "labeled-data,m1,img{:04}.png", "{}"]
)
def test_labelled_frames_are_no_recording(read, index):
    header = (
        ["scorer", *["me"] * 4],
        ["bodyparts", *["ear"] * 2, *["tail"] * 2],
        ["coords", *"xyxy"],
    )
    lines = [name + "," * index.count(",") + "," + ",".join(rest) for name, *rest in header]
    lines += [",".join([index.format(n), *map(str, row)]) for n, row in enumerate(swinging(120, 4))]
    assert bool(read("\n".join(lines))[1].clips) == (index == "{}")
    assert read("\n".join(lines), temporal=True)[1].clips


def test_a_tracker_s_straight_run_is_a_recording(read):
    random = np.random.default_rng(0)
    run = np.arange(200)[:, None] * [2, 1, 2, 1] + random.normal(0, 3, (200, 4))
    table = pd.DataFrame(run, columns=["ear x", "ear y", "tail x", "tail y"])
    assert not read(table)[1].clips
    assert read(table.assign(**{"ear likelihood": random.uniform(0.9, 1, 200)}))[1].clips


ORDERS = {
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "shuffled in each track": lambda t: t.sample(frac=1, random_state=0).sort_values(t.columns[2]),
    "backwards": lambda t: t[::-1],
    "by position": lambda t: t.sort_values("POSITION_X"),
    "as text": lambda t: t.iloc[np.argsort(t.index.astype(str))],
    "with a few rows last": lambda t: pd.concat([t.drop(t.index[::30]), t[::30]]),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("columns", [("TRACK_ID", "FRAME", 1), ("fish", "time", 0.04)])
def test_rows_with_a_clock_and_tracks_may_come_in_any_order(read, order, columns):
    table = ORDERS[order](tracks(*columns))
    _, timing = read(table.assign(row=range(len(table))))
    assert (timing.timeline.tracks, timing.timeline.clock) == (columns[:1], columns[1])
    found = sorted(table.index[clip.rows].tolist() for clip in timing.clips)
    assert found == np.arange(len(table)).reshape(4, -1).tolist()
    assert "put in time order" in timing.note


def test_spots_without_a_track_are_joined_to_none(read):
    table = tracks()
    strays = table[::4].assign(TRACK_ID="None", FRAME=range(97))
    table = ORDERS["shuffled"](pd.concat([table, strays]))
    assert sorted(len(clip.rows) for clip in read(table)[1].clips) == [1] * 97 + [97] * 4


def test_shuffled_tracks_may_have_an_uneven_clock(read):
    table = tracks(clock="time")
    table["time"] = np.random.default_rng(0).gamma(2, size=len(table)).cumsum()
    timing = read(ORDERS["shuffled"](table))[1]
    assert (timing.timeline.clock, len(timing.clips)) == ("time", 4)


def test_a_copy_of_the_clock_is_kept_in_any_order(read):
    table = ORDERS["shuffled"](tracks()).assign(POSITION_T=lambda t: t.FRAME / 30)
    assert read(table)[0].names == ["POSITION_X", "POSITION_Y"]


def test_a_clock_that_starts_again_is_not_sorted():
    times = np.r_[np.arange(50), np.arange(50) + 0.3]
    assert [clip.rows.tolist() for clip in clips_of(100, None, times)] == [
        [*range(50)],
        [*range(50, 100)],
    ]


def test_shuffled_rows_of_one_time_stand_alone():
    times = np.random.default_rng(0).permutation(np.r_[np.arange(50), 20])
    long, *alone = clips_of(51, None, times)
    assert times[long.rows].tolist() == [*range(20), *range(21, 50)]
    assert [times[clip.rows].tolist() for clip in alone] == [[20], [20]]


@pytest.mark.parametrize("codes", [[1, 2], [17, 18, 20], ["415 nm", "470 nm"]])
@pytest.mark.parametrize(
    "change", [lambda t: t, lambda t: t.drop(columns="Timestamp"), ORDERS["shuffled"]]
)
def test_sources_that_take_turns_are_told_apart(read, codes, change):
    table = change(photometry(codes))
    _, timing = read(table)
    assert timing.timeline.tracks == ("LedState",)
    assert [table.LedState.iloc[clip.rows].nunique() for clip in timing.clips] == [1] * len(codes)


def test_the_code_of_a_source_is_kept_beside_whole_numbers(read):
    table = photometry([1, 2])
    table[["Region0G", "Region1G"]] = (100 * table[["Region0G", "Region1G"]]).astype(int)
    document, timing = read(table)
    assert (document.names, len(timing.clips)) == (["Region0G", "Region1G"], 2)


def test_turns_without_a_column_name_the_flag(read):
    table = photometry([1, 2]).drop(columns="LedState")
    assert not read(table)[1].clips
    assert all("--groups" in read(table, temporal)[1].note for temporal in (None, True))


def test_a_column_that_alternates_over_one_source_splits_nothing(read):
    table = photometry([1]).assign(parity=np.arange(600) % 2)
    assert len(read(table)[1].clips) == 1


@pytest.mark.parametrize("lost", [slice(0, 3), slice(90, 95), slice(150, 200)])
@pytest.mark.parametrize("names", [["X#wcentroid (cm)", "Y#wcentroid (cm)"], ["posx", "posy"]])
def test_a_tracker_s_infinity_is_a_gap(read, lost, names):
    table = pd.DataFrame(swinging(200, 3), columns=[*names, "SPEED (cm/s)"])
    table.iloc[lost] = np.inf
    table.insert(0, "frame", range(200))
    document, timing = read(table)
    assert document.names == list(table)[1:]
    np.testing.assert_array_equal(np.isnan(document.values), np.isinf(table.iloc[:, 1:]))
    assert timing.clips


def test_an_infinite_pair_in_an_array_is_a_gap(read):
    values = swinging(200, 6)
    values[40:45, 2:4] = np.inf
    np.testing.assert_array_equal(np.isnan(read(values)[0].values), np.isinf(values))


def test_an_infinite_ratio_is_not_filled(read):
    table = fish()
    table.loc[7, ["head", "fin"]] = np.inf
    with pytest.raises(InputError, match="'inf' is not a number"):
        read(table)
