"""The service with PostgreSQL and with a Ray cluster."""

import pytest
import sqlalchemy as sql

from tests.support.lab import free_port, wait_until
from tests.support.programs import Postgres
from tests.support.service import Service
from tests.support.soak import FAULTS, Soak, small_disk
from tuner.storage.database import database_url


@pytest.mark.slow
def test_the_service_takes_its_lock_again_after_the_database_restarts_and_removes_a_jobs_schema(lab):
    with Postgres() as postgres:
        service = Service(lab, "--storage", postgres.url)
        old = service.ended(service.submit())["id"]
        postgres.crash()
        postgres.start()
        database = sql.create_engine(database_url(postgres.url), isolation_level="AUTOCOMMIT").connect()
        wait_until(
            lambda: database.scalar(sql.text("select count(*) from pg_locks where locktype = 'advisory'"))
        )
        options = ("--storage", postgres.url, "--out", "second", "--port", free_port())
        assert "another service is using" in lab.tuner("serve", *options, expect=2).stderr
        new = service.ended(service.submit())["id"]
        assert service.http.delete(f"/api/jobs/{old}?remove=true").is_success
        assert [name for name in sql.inspect(database).get_schema_names() if "job_" in name] == [f"job_{new}"]


@pytest.mark.slow
@pytest.mark.long
def test_a_short_soak_loses_nothing(lab):
    with Postgres() as postgres, small_disk(lab.folder / "served") as can_fill:
        faults = [kind for kind in FAULTS if can_fill or kind != "disk_full"]
        endings = Soak(lab, postgres, jobs=2, trials_each=14, faults=faults, seed=0).run()
    assert sum(count for ending, count in endings.items() if ending.startswith("fail")) >= 3


@pytest.mark.slow
@pytest.mark.long
def test_jobs_run_on_a_ray_cluster_and_learn_from_earlier_ones(lab):
    device = {"name": "Alpha", "memory_gib": 24, "variable": "ALPHA_VISIBLE_DEVICES", "resource": "NPU"}
    with lab.cluster({"num_cpus": 1, "resources": {"NPU": 2}}) as cluster:
        service = Service(lab, "--ray-address", cluster.address, devices=[device])
        for has_a_prior in (False, True):
            job_id = service.submit(device="Alpha", search={"token-ms": [8, 16]})
            assert (service.ended(job_id)["state"], service.states(job_id)) == ("done", ["complete"] * 3)
            assert ("earlier studies" in service.result(job_id)["trials"][1]["reason"]) == has_a_prior
    assert {launch["env"]["STAND_IN_NODE"] for launch in lab.notes()} == {"0"}
