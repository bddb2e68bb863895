import json
import re
from importlib import import_module
from importlib.metadata import distribution, version

import jsonschema
import pytest
import yaml

from sfdi_dist import __version__
from sfdi_dist.cluster.capacity import Capacity, Needs, NodeGroup
from sfdi_dist.errors import UsageError
from sfdi_dist.service.application import ServiceArguments
from tests.helpers import ROOT


def loaded(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file_passes_rays_schema_and_opens_nothing():
    launcher = loaded("aws.yaml")
    jsonschema.validate(
        launcher, json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    )
    head, *workers = launcher["available_node_types"].values()
    assert (launcher["auth_mode"], head["resources"], launcher["setup_commands"]) == ("token", {"CPU": 0}, [])
    assert all(node["node_config"]["SecurityGroupIds"] for node in (head, *workers))
    assert all(
        node["min_workers"] == 0 and node["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
        for node in workers
    )
    assert "0.0.0.0" not in json.dumps(launcher)


@pytest.mark.parametrize(("name", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")])
def test_the_kuberay_files_are_pinned_guarded_and_scale_from_zero(name, key):
    cluster = loaded(name)["spec"][key]
    assert (cluster["rayVersion"], cluster["authOptions"]) == (version("ray"), {"mode": "token"})
    assert [group["minReplicas"] for group in cluster["workerGroupSpecs"]] == [0, 0]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert f"sfdi-dist:{__version__}" in group["template"]["spec"]["containers"][0]["image"]


def test_the_image_names_the_home_under_which_the_launcher_mounts_the_token():
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    (user,) = re.findall(r"useradd --create-home --uid 1000 (\w+)", dockerfile)
    assert re.findall(r"^ENV HOME=(\S+)", dockerfile, re.MULTILINE) == [f"/home/{user}"]


def test_the_launchers_containers_get_their_nodes_gpus():
    assert "--env=NVIDIA_VISIBLE_DEVICES=all" in loaded("aws.yaml")["docker"]["run_options"]
    # In the image, it would show every GPU of a Kubernetes node to every pod.
    assert "NVIDIA_VISIBLE_DEVICES" not in (ROOT / "cluster/Dockerfile").read_text()


def test_no_head_is_a_spot_node():
    assert "InstanceMarketOptions" not in loaded("aws.yaml")["available_node_types"]["head"]["node_config"]
    for name, key in (("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")):
        pod = loaded(name)["spec"][key]["headGroupSpec"]["template"]["spec"]
        assert pod["nodeSelector"] == {"karpenter.sh/capacity-type": "on-demand"}


@pytest.mark.parametrize("need", ["iam:PassRole", "ecr:GetAuthorizationToken", "Container Toolkit"])
def test_the_docs_list_what_the_launcher_needs(need):
    assert need in (ROOT / "docs/cluster.md").read_text(encoding="utf-8")


def test_the_rayjob_declares_the_worker_groups_that_it_has():
    cluster = loaded("rayjob.yaml")["spec"]["rayClusterSpec"]
    declared = yaml.safe_load(cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["env"][0]["value"])
    for group in cluster["workerGroupSpecs"]:
        kind, limits = (
            declared.pop(group["groupName"]),
            group["template"]["spec"]["containers"][0]["resources"]["limits"],
        )
        assert (kind["max_workers"], kind["resources"]["CPU"]) == (group["maxReplicas"], int(limits["cpu"]))
        assert kind["resources"].get("GPU", 0) == int(limits.get("nvidia.com/gpu", 0))
    assert not declared


def test_the_services_arguments_are_valid():
    (application,) = yaml.safe_load(loaded("rayservice.yaml")["spec"]["serveConfigV2"])["applications"]
    assert ServiceArguments(**application["args"]).roots
    module, function = application["import_path"].split(":")
    assert callable(getattr(import_module(module), function))


def test_capacity_counts_whole_workers_on_each_node():
    groups = [NodeGroup({"CPU": 3, "memory": 10}, 2), NodeGroup({"CPU": 8, "GPU": 1, "memory": 4}, 1)]
    capacity = Capacity(groups, several_machines=True)
    assert capacity.room_for(Needs(cpus=2)) == 6
    assert capacity.room_for(Needs(memory=5)) == 4
    assert capacity.room_for(Needs(gpus=1)) == 1
    assert capacity.room_for(Needs(cpus=9)) == 0
    with pytest.raises(UsageError, match="/data is a local path"):
        capacity.require_shared(["s3://a/b", "/data"])
