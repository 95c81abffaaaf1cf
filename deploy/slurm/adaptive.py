"""Fit on Slurm jobs that are submitted and cancelled as the work rises and falls.

From a folder that every node shares, on a node that the others can reach:

    python adaptive.py catalog.zarr ssfr ssfr-model.zarr --interface ib0

For PBS, use `PBSCluster`, and give it your site's `resource_spec` if it has its own syntax.
"""

import argparse
import os

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import daskdr

SECONDS_FOR_A_JOB = 3600


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit an index model on an adaptive cluster.")
    parser.add_argument("catalog")
    parser.add_argument("target", help="the column to predict from all the others")
    parser.add_argument("model", help="where to save the fitted model")
    parser.add_argument("--predictions", help="where to write a prediction for each row")
    parser.add_argument("--interface", help="the network between nodes, such as ib0")
    parser.add_argument("--queue")
    parser.add_argument("--cores", type=int, default=4, help="of each job")
    parser.add_argument("--memory", default="8GB", help="of each job")
    parser.add_argument("--most-jobs", type=int, default=20)
    options = parser.parse_args()

    settings = {
        # Dask always opens HTTP ports, and TLS does not cover them. Here they are on loopback,
        # and empty.
        "distributed.scheduler.http.routes": [],
        # Give up if every job is lost and the queue grants no other.
        "daskdr.worker-timeout": SECONDS_FOR_A_JOB,
    }
    with (
        dask.config.set(settings),
        SLURMCluster(
            queue=options.queue,
            cores=options.cores,
            processes=1,
            memory=options.memory,
            walltime="01:00:00",
            interface=options.interface,
            # Whoever reaches a Dask scheduler can run code as you, so each run has its own key.
            security=True,
            shared_temp_directory=os.getcwd(),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            job_script_prologue=[
                "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
                # Dask's own malloc setting would slow the fit.
                "export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON="
                "\"{'MALLOC_TRIM_THRESHOLD_': None}\"",
            ],
            worker_extra_args=[
                "--no-dashboard",
                "--dashboard-address=127.0.0.1:0",
                # A worker hands over what it holds before its job's time limit.
                "--lifetime=55m",
                "--lifetime-stagger=2m",
            ],
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum_jobs=1, maximum_jobs=options.most_jobs)
        print("Waiting for the first job to start", flush=True)
        client.wait_for_workers(1, timeout=SECONDS_FOR_A_JOB)
        catalog = daskdr.open_catalog(options.catalog)
        features = [name for name in catalog.columns if name != options.target]
        model = daskdr.IndexRegression(selector=daskdr.CSS())
        model.fit(catalog[features], catalog[options.target])
        daskdr.save(model, options.model)
        if options.predictions:
            daskdr.predict(model, catalog, options.predictions)
    print(model.formula())


if __name__ == "__main__":
    main()
