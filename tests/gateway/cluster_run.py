"""Index on a head and two worker nodes, and kill one worker meanwhile. test_lifecycle.py runs this."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

import passerby
from passerby.shared.runtime.ray_isolation import isolate_ray
from passerby.v1 import index_pb2
from scenes import CAT, CUP, write_test_video
from servers import Server, wait_until

directory = Path(sys.argv[1])
for number in range(6):
    actors = (CAT, lambda t, n=number: (40 * t, 20 + n)), (CUP, lambda t: (500 - 30 * t, 220))
    write_test_video(directory / f"{number}.mp4", 10, *actors)
videos = sorted(map(str, directory.glob("*.mp4")))
with passerby.open(directory / "local_store") as archive:
    archive.index(videos)
    expected = archive.sightings()

with isolate_ray():
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:1"
    import ray
    from ray import serve
    from ray.cluster_utils import Cluster

    def count_replicas():
        """Return the number of running perception replicas."""
        deployment = serve.status().applications["passerby"].deployments["perception"]
        return deployment.replica_states.get("RUNNING", 0)

    def find_decoding_replicas():
        """Return the process ids of the perception replicas that have a video open."""
        process_ids = set()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "perception" in "".join(process.cmdline()) and any(
                    file.path.endswith(".mp4") for file in process.open_files()
                ):
                    process_ids.add(process.pid)
        return process_ids

    memory_options = {"object_store_memory": 2**27}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, **memory_options}
    )
    settings = {"perception.min_replicas": 0, "perception.max_replicas": 2, "perception.cpus": 1}
    settings |= {"roots": [directory], "scale_up_after": 0, "scale_down_after": 3}
    try:
        with (
            Server(directory, "--cluster", cluster.address, **settings) as server,
            server.open_archive() as archive,
        ):
            ray.init(cluster.address)
            workers = [cluster.add_node(num_cpus=1, **memory_options) for _ in range(2)]
            assert count_replicas() == 0
            job = server.index.IndexPaths(index_pb2.IndexPathsRequest(paths=videos), metadata=server.metadata)
            job_request = index_pb2.JobRequest(id=job.id)
            wait_until(lambda: count_replicas() == 2)
            wait_until(lambda: len(find_decoding_replicas()) == 2)
            assert server.index.GetJob(job_request, metadata=server.metadata).state == "running"
            cluster.remove_node(workers[0], allow_graceful=False)
            updates = list(server.index.WatchJob(job_request, metadata=server.metadata))
            statuses = [outcome.status for update in updates for outcome in update.outcomes.values()]
            assert statuses == ["indexed"] * 6
            assert "perception cannot be reached" in server.log.read_text()
            assert archive.sightings() == expected
            wait_until(lambda: count_replicas() == 0)
        assert "passerby" not in serve.status().applications
    finally:
        ray.shutdown()
        cluster.shutdown()
