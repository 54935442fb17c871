"""Logs as historians export them: dates, gaps, missing readings, no reward and many files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from offbeat import OffbeatError, load_dataset
from offbeat.components.data.log import format_rows

ROWS = 40


def plant(start="2024-03-13 23:00", rows=ROWS, **columns):
    """Each row's temperature is its number, so a false transition shows at once."""
    times = pd.date_range(start, periods=rows, freq="5min")
    numbers = np.arange(rows)
    table = {"Time": times, "obs_temp": numbers * 1.0, "action": numbers % 7, "reward": -numbers}
    return pd.DataFrame(table | columns)


def load(table, **options):
    table.to_csv("plant.csv", index=False)
    return load_dataset("plant.csv", **options)


def starts(dataset):
    """Return the rows at which transitions start, having checked that each leads to the next."""
    steps = dataset[:]
    seen, now = steps["next", "observed"][:, 0], steps["observation"][:, -1]
    assert torch.equal(steps["next", "observation"][seen, -1], now[seen] + 1)
    goes_on = ~steps["next", "done"][:-1, 0]
    assert torch.equal(now[1:][goes_on], now[:-1][goes_on] + 1)
    return now.int().tolist()


def all_but(*rows):
    return [row for row in range(ROWS - 1) if row not in rows]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%-m/%-d/%Y %-H:%M", "%-m/%-d/%y %-I:%M %p"),
        *("%d.%m.%Y %H:%M:%S,500", "%d-%b-%y %H:%M:%S", "%B %d, %Y %I:%M:%S %p", "%c", "%H:%M"),
        *("%d/%m/%Y %H:%M +01:00", "%Y-%m-%d %H:%M:%S UTC", "%H:%M %d/%m/%Y", "%Y%m%d %H:%M"),
    ],
)
@pytest.mark.parametrize("columns", [{}, {"step": "time"}])
def test_dates_are_found_and_read_and_their_gaps_cut(spelling, columns):
    table = plant().drop([20, 21])
    table["Time"] = table["Time"].dt.strftime(spelling)
    assert starts(load(table, columns=columns)) == all_but(19, 20, 21)


@pytest.mark.parametrize("columns", [{}, {"step": ["Time", "Date"]}])
def test_a_date_and_a_time_in_two_columns_show_a_missing_day(columns):
    table = plant()
    table.loc[25:, "Time"] += pd.Timedelta(days=1)
    table["Date"], table["Time"] = (table["Time"].dt.strftime(x) for x in ("%d/%m/%Y", "%H:%M"))
    assert starts(load(table, columns=columns)) == all_but(24)


def test_a_row_of_totals_is_no_step():
    table = plant().astype({"Time": str})
    table.loc[ROWS] = ["Total", 780, 115, -780]
    assert starts(load(table)) == all_but()


def test_a_change_of_offset_is_no_gap():
    table = plant(pd.Timestamp("2024-10-27 01:00", tz="Europe/Berlin"))
    for spelling in ("%Y-%m-%d %H:%M:%S%z", "%d.%m.%Y %H:%M %z"):
        assert starts(load(table.assign(Time=table["Time"].dt.strftime(spelling)))) == all_but()
    local = load(table.assign(Time=table["Time"].dt.tz_localize(None)))
    assert starts(local) == all_but(23)


def test_a_day_that_may_be_the_month_is_asked_for():
    table = plant("2024-03-04 23:00")
    table["Time"] = table["Time"].dt.strftime("%d/%m/%Y %H:%M")
    with pytest.raises(OffbeatError, match=r"time_format=%d/%m/%Y or data.time_format=%m/%d/%Y"):
        load(table)
    for time_format in ("%d/%m/%Y", "%d/%m/%Y %H:%M"):
        assert starts(load(table, time_format=time_format)) == all_but()
    assert starts(load(table[:12])) == list(range(11))
    with pytest.raises(OffbeatError, match=r"row 2, column 'Time' .* does not fit %Y-%m-%d"):
        load(table, time_format="%Y-%m-%d")


def test_any_other_spelling_is_read_by_its_format():
    table = plant()
    table["Time"] = table["Time"].dt.strftime("%Y%m%d%H%M")
    assert starts(load(table, time_format="%Y%m%d%H%M", columns={"step": "Time"})) == all_but()


def test_times_cut_named_episodes_only_if_they_are_even():
    table = plant(episode=0).drop(20)
    assert starts(load(table)) == all_but(19, 20)
    table = plant(episode=0)
    table["Time"] += pd.to_timedelta(np.cumsum(np.arange(ROWS) % 3 * 20), "min")
    assert starts(load(table)) == all_but()


TOLD = [{}, {"episode": []}, {"episode": "unit"}, {"episode": "unit", "step": "Time"}]


@pytest.mark.parametrize("columns", TOLD)
@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("back", ["5min", "60min", "3575s", "3450s", "3600.2s"])
def test_times_that_go_back_are_not_sorted_together(back, newest_first, columns):
    table = plant(unit="a")
    table.loc[20:, "Time"] -= pd.Timedelta(back)
    table = table[::-1] if newest_first else table
    assert sorted(starts(load(table, columns=columns))) == all_but(19)


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_change_of_clocks_does_not_terminate_a_named_episode(newest_first):
    table = plant(episode=np.arange(ROWS) // 30)
    table.loc[20:, "Time"] -= pd.Timedelta("1h")
    steps = load(table[::-1] if newest_first else table, last_rows="terminated")[:]
    assert sorted(steps["observation"][steps["next", "terminated"]].tolist()) == [29, 39]


@pytest.mark.parametrize("columns", TOLD[1:])
def test_a_blemish_does_not_hide_a_gap(columns):
    table = plant("2024-03-04 23:00", unit="a").drop([20, 21])
    table["Time"] = table["Time"].mask(table.index == 30)
    table = pd.concat([table[:5], table[4:]])
    if "step" not in columns:
        table["Time"] = table["Time"].dt.strftime("%d/%m/%Y %H:%M")
    assert starts(load(table, columns=columns)) == all_but(19, 20, 21, 29, 30)


def test_one_short_stride_does_not_set_a_clocks_step():
    seconds = 2 * np.arange(ROWS) - (np.arange(ROWS) > 10)
    assert starts(load(plant(Time=pd.to_datetime(seconds, unit="s"), episode=0))) == all_but(10)


def test_an_unnamed_index_of_times_is_the_step():
    table = plant().drop(20).set_index("Time").rename_axis(None)
    table.to_csv("plant.csv")
    assert [starts(load_dataset(x)) for x in (table, "plant.csv")] == [all_but(19, 20)] * 2


def test_a_table_with_no_episode_column_is_checked():
    table = plant().drop(columns="Time")
    assert starts(load(table.assign(step=np.arange(ROWS) % 10))) == all_but(9, 19, 29)
    assert starts(load(table.assign(truncated=np.arange(ROWS) == 9))) == all_but(9)
    assert starts(load(plant()[::-1])) == all_but()
    two_tanks = plant(obs_temp=np.arange(ROWS) % 2 * 100 + np.arange(ROWS), tank=["a", "b"] * 20)
    batches = plant(obs_temp=np.arange(ROWS) % 10, lot=np.arange(ROWS) // 10)
    for hidden, name in ((two_tanks, "tank"), (batches, "lot")):
        with pytest.raises(OffbeatError, match=f"data.columns.episode={name}"):
            load(hidden)
    assert starts(load(plant(shift=np.arange(ROWS) // 10))) == all_but()


def test_rows_are_duplicates_only_if_every_column_agrees():
    table = plant(episode=0, note=np.arange(ROWS)).drop(columns="Time")
    copied = pd.concat([table[:11], table[10:]], ignore_index=True)
    assert load(copied).dropped["duplicate"] == 1
    copied.loc[11, "note"] = -1
    assert "duplicate" not in load(copied).dropped


@pytest.mark.parametrize("code", ["", "NaN", "Bad", "#DIV/0!", "---", "inf", "1e300", "-9999"])
@pytest.mark.parametrize("times", [{}, {"step": [], "episode": []}])
def test_a_missing_observation_cuts_the_episode_and_is_counted(code, times):
    table = plant().astype({"obs_temp": str})
    table.loc[[10, 30], "obs_temp"] = code
    dataset = load(table, columns=times)
    assert starts(dataset) == all_but(9, 10, 29, 30)
    assert dataset.dropped["missing value"] >= 2
    assert (dataset.rows_read, dataset.questions) == (ROWS, [])
    assert "'obs_temp' lacks 2 readings: row 12" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("column", "lost"), [("action", [10]), ("reward", [10]), ("Time", [9, 10])]
)
def test_a_row_that_lacks_something_else_is_still_a_successor(column, lost):
    table = plant()
    table[column] = table[column].mask(table.index == 10)
    dataset = load(table, last_rows="terminated")
    assert starts(dataset) == [*all_but(*lost), ROWS - 1]
    assert dataset[:]["next", "terminated"].sum() == 1


@pytest.mark.parametrize("seed", range(10))
def test_no_pattern_of_blanks_makes_a_false_transition(seed):
    rng = np.random.default_rng(seed)
    rows = np.arange(200)
    table = plant(rows=200, episode=rows % 2, obs_temp=rows // 2 + rows % 2 * 100.0)
    table = table.drop(columns="Time").assign(**{"step": rows // 2} if seed % 2 else {})
    dataset = load(table.mask(rng.random(table.shape) < 0.015))
    assert (len(starts(dataset)) > 130, dataset.rows_read) == (True, 200)


def test_a_column_that_lacks_too_much_is_named():
    with pytest.raises(OffbeatError, match="'obs_lab' lacks 36 readings: row 3 is empty"):
        load(plant(obs_lab=np.where(np.arange(ROWS) % 10, np.nan, 1)))
    with pytest.raises(OffbeatError, match="'obs_mode' lacks 40 readings: row 2 holds 'AUTO'"):
        load(plant(obs_mode="AUTO"))
    tripped = np.arange(ROWS) % 20 == 19
    for code in (np.nan, -9999):
        with pytest.raises(OffbeatError, match="terminations would be lost"):
            load(plant(terminated=tripped, obs_flow=np.where(tripped, code, 1)))


def test_a_reward_beside_the_next_observation_is_asked_about():
    table = plant(episode=np.arange(ROWS) // 10)
    table["reward"] = table["reward"].mask(table.index % 10 == 0)
    with pytest.raises(OffbeatError, match=r"data.reward='`next_reward`'"):
        load(table)
    assert load(table, reward="`next_reward`")[:]["next", "reward"][:2, 0].tolist() == [-1, -2]


def test_on_and_off_are_numbers():
    dataset = load(plant(obs_pump=["ON", "off", "On", "OFF"] * 10))
    assert dataset[:]["observation"][:4, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("-abs(next_obs_temp - target_c)", [-2, -1, 0, -1]),
        ("-(`next_obs_temp` - `Target (°C)`) ** 2", [-4, -1, 0, -1]),
        ("2 * Reward + (action > 1) - (not action)", [-1, -2, -3, -5]),
        ("where(obs_temp < 2, max(obs_temp, 0.5, -1), clip(next_action, 0, 3))", [0.5, 1, 3, 3]),
        (lambda step: step["next_obs_temp"] * step["Target (°C)"], [3, 6, 9, 12]),
    ],
)
def test_a_reward_is_computed_from_this_row_and_the_next(reward, expected):
    table = plant(**{"Target (°C)": 3}).drop(20)
    dataset = load(table, reward=reward)
    assert dataset[:]["next", "reward"][:4, 0].tolist() == expected
    assert starts(dataset) == all_but(19, 20)
    assert dataset.source.fingerprint != load(table).source.fingerprint


def test_a_formula_reads_stored_successors_and_d4rls_arrays():
    rows = np.arange(4.0)[:, None]
    arrays = {"observations": rows, "next_observations": rows + 1, "actions": rows}
    arrays |= {"rewards": np.ones(4), "terminals": np.zeros(4), "timeouts": np.zeros(4)}
    table = {
        "episode": [0] * 4,
        "obs_0": rows,
        "after": rows + 1,
        "action": rows,
        "reward": [1] * 4,
    }
    for source, columns in ((arrays, {}), (table, {"next_observations": "after"})):
        dataset = load_dataset(source, columns=columns, reward="reward + next_obs_0")
        assert dataset[:]["next", "reward"][:, 0].tolist() == [2, 3, 4, 5]


def test_an_end_is_kept_where_its_reward_cannot_be_computed():
    flagged = load(plant(terminated=np.arange(ROWS) == 9), reward="next_obs_temp")
    ended = load(plant(episode=np.arange(ROWS) > 9), reward="next_obs_temp", last_rows="terminated")
    for dataset, terminal in ((flagged, [8]), (ended, [8, 38])):
        assert starts(dataset) == all_but(9)
        steps = dataset[:]
        assert steps["observation"][steps["next", "terminated"]].tolist() == terminal


def test_what_only_a_last_row_pays_is_not_lost_from_a_formula():
    last = np.arange(ROWS) % 10 == 9
    tripping = plant(terminated=np.where(last, "TRUE", ""))
    batches = plant(episode=np.arange(ROWS) // 10, output=0.5 * last)
    for table, name, fine in ((tripping, "terminated", 100), (batches, "output", 200)):
        with pytest.raises(OffbeatError, match=f"Write `next_{name}`"):
            load(table, reward=f"0 * next_obs_temp - 100 * {name}")
        after = load(table, reward=f"-{fine} * next_{name}", last_rows="terminated")[:]["next"]
        assert after["reward"][after["terminated"]].tolist() == [-100] * 4
        assert (len(after), after["reward"].sum()) == (36, -400)


def test_shuffled_rows_have_no_next_row():
    table = plant(next_obs_temp=np.arange(ROWS) + 1).drop(columns="Time")
    with pytest.raises(OffbeatError, match="rows are not in order"):
        load(table.sample(frac=1, random_state=0), reward="next_action")


@pytest.mark.parametrize("code", [np.nan, -9999])
def test_a_missing_input_of_a_formula_cuts_the_episode(code):
    dataset = load(plant(price=np.where(np.arange(ROWS) == 5, code, 1)), reward="price > 0")
    assert starts(dataset) == all_but(5)
    assert "'price' lacks a reading" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("next_obs_tmp", "Did you mean obs_temp"),
        ("log(obs_temp)", "gives -inf in row 2"),
        ("9 ** 9 ** 9", "gives inf"),
        ("1 < obs_temp < 3", r"\(a < x\) \* \(x < b\)"),
        *((text, "cannot be read") for text in ("obs_temp ^ 2", "obs_temp.T", "1 +", "'1'")),
        *((text, "cannot be read") for text in ("open(1)", "abs(action, action)", "[1][0]")),
    ],
)
def test_a_formula_is_never_code(formula, message):
    with pytest.raises(OffbeatError, match=message):
        load(plant(), reward=formula)


def test_each_file_of_a_folder_a_glob_or_a_list_starts_an_episode():
    table = plant()
    Path("logs/more").mkdir(parents=True)
    table[:10].to_csv("logs/day2.csv", index=False, sep=";", decimal=",")
    table[10:20].iloc[:, ::-1].rename(columns=str.upper).to_excel("logs/day10.xlsx", index=False)
    table[20:].to_parquet("logs/more/rest.parquet")
    for other in ("logs/README.txt", "logs/~$day10.xlsx", "logs/plot.png"):
        Path(other).write_text("?")
    files = ["logs/day2.csv", "logs/day10.xlsx", "logs/more/rest.parquet"]
    datasets = [load_dataset(source) for source in ("logs", files, ["logs/day*", "logs/more"])]
    assert [starts(dataset) for dataset in datasets] == [all_but(9, 19)] * 3
    assert len({dataset.source.fingerprint for dataset in datasets}) == 1
    assert format_rows(datasets[0].source_rows[9:10]) == "row 2 of file 2"

    Path("logs/day3.csv").write_bytes(Path(files[0]).read_bytes())
    table[:0].to_csv("logs/empty.csv", index=False)
    table[:1].to_csv("logs/one.csv", index=False)
    table[:9].assign(obs_temp="Bad").to_csv("logs/dead.csv", index=False)
    assert starts(load_dataset("logs")) == all_but(9, 19)
    table.rename(columns={"obs_temp": "obs_flow"}).to_csv("logs/day3.csv", index=False)
    with pytest.raises(OffbeatError, match=r"day3.csv has the observations obs_flow, and day2"):
        load_dataset("logs")
    with pytest.raises(OffbeatError, match="no such file"):
        load_dataset("logs/*.tsv")


def test_a_workbook_may_have_a_title_and_several_sheets():
    table = plant(obs_pump=True).astype({"obs_temp": object})
    table.loc[30, "obs_temp"] = "#N/A"
    with pd.ExcelWriter("plant.xlsx") as book:
        pd.DataFrame({"Exported by": ["the historian"]}).to_excel(book, sheet_name="About")
        table[:20].to_excel(book, sheet_name="March", startrow=3, startcol=1)
        book.sheets["March"]["A1"] = "Boiler 3"
        table[20:].to_excel(book, sheet_name="April", index=False)
    dataset = load_dataset("plant.xlsx")
    assert starts(dataset) == all_but(19, 29, 30)
    assert format_rows(dataset.source_rows[:1]) == "row 5 of file 1"
