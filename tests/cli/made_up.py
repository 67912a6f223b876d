"""Databases of made-up GPU results, for tests of the commands that only read and rearrange them."""

import json
import sqlite3
import uuid
from contextlib import closing

PLAN = b"plan"
PLAN_HASH = "b1018084b6a85eb9e19446a5fe68acc9"  # its XXH3-128


def insert(connection, table, **fields):
    marks = ", ".join("?" * len(fields))
    sql = f"INSERT OR IGNORE INTO {table} ({', '.join(fields)}) VALUES ({marks})"
    return connection.execute(sql, list(fields.values())).lastrowid


def trial(variant, time_us, config=None, **fields):
    """A finalist, unless plan_hash is None."""
    config = json.dumps(config or {}, separators=(",", ":"), sort_keys=True)
    return {
        "variant": variant,
        "config": config,
        "hash": variant + config,
        "time_us": time_us,
        "status": "ok",
        "detail": "",
        "timer": "cupti",
        "spread": 0.01,
        "deterministic": 1,
        "plan_hash": PLAN_HASH,
        "created_us": 1,
        "verification": 2,
        **dict.fromkeys(["size_generic", "samples", "disturbed", "workspace_bytes"], 0),
        **dict.fromkeys(["spreads_nan", "registers", "shared_bytes"], 0),
        **fields,
    }


def store(convtune, name, layers, workload="net", gpu="Test GPU"):
    """Adds layers, each (name, count, canonical spec, trials), to a database."""
    scratch = convtune.folder / f"{uuid.uuid4().hex}.db"
    scratch.touch()
    convtune("db", "merge", scratch, "--db", scratch)  # gives it the schema
    with closing(sqlite3.connect(scratch)) as connection, connection:
        gpu_id = insert(connection, "gpus", name=gpu, compute_capability=90, sm_count=132)
        insert(connection, "plans", hash=PLAN_HASH, bytes=PLAN)
        insert(connection, "workloads", name=workload, hash="", created_us=1)
        for position, (layer, count, spec, trials) in enumerate(layers):
            insert(
                connection, "layers", workload=workload, position=position, name=layer, count=count, spec=spec
            )
            if not trials:
                continue
            key_id = insert(connection, "tuning_keys", spec=spec, gpu_id=gpu_id, cache="cold", family="")
            insert(connection, "floors", key_id=key_id, floor_us=1.0, created_us=1)
            for fields in trials:
                insert(connection, "trials", id=uuid.uuid4().hex, key_id=key_id, **fields)
    convtune("db", "merge", scratch, "--db", name)
    scratch.unlink()
