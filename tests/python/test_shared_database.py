"""A Dispatcher whose program also uses the database by other means."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import convtune


def tune(batch):
    spec = f"bias_act n={batch} c=2 in=4"
    convtune.tune(spec, db="model.db", device="host", variant="naive", max_candidates=1, verbose=False)
    return spec


def count_winners(connection):
    return connection.execute("SELECT count(*) FROM winners").fetchall()[0][0]


def query():
    with closing(sqlite3.connect("model.db")) as connection:
        count_winners(connection)


@pytest.mark.parametrize("touch", [query, lambda: shutil.copy("model.db", "copy.db")], ids=["query", "copy"])
def test_it_and_another_sqlite_see_later_results(touch):
    first = tune(1)
    dispatcher = convtune.Dispatcher("model.db", device="host", strict=True)
    with closing(sqlite3.connect("model.db")) as own:
        own.execute("PRAGMA journal_mode = WAL")
        assert count_winners(own) == 1
        assert dispatcher.resolve(first).choice.match == "winner"
        second = tune(2)
        assert dispatcher.resolve(second).choice.match == "winner"
        assert count_winners(own) == 2
    touch()
    assert dispatcher.resolve(tune(3)).choice.match == "winner"
