import os
import shutil
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml
from distributed.cli import dask_scheduler, dask_worker

from dmelm.cli.app import app

from processes import CLUSTER_FOLDER, finished

pytestmark = pytest.mark.slow

FOLDER = CLUSTER_FOLDER / "kubernetes"
RESOURCES = {own["kind"]: own for own in yaml.safe_load_all((FOLDER / "dmelm.yaml").read_text())}
CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"


def closed(schema):
    """Kubernetes drops a misspelt key in silence, so make it an error."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(own) for key, own in schema.items()}
    return (
        {"additionalProperties": False, **inner}
        if schema.get("type") == "object" and "properties" in schema
        else inner
    )


@pytest.mark.parametrize("kind", sorted(set(RESOURCES) - {"DaskCluster"}))
def test_the_built_in_resources_fit_their_schemas(kind):
    kubernetes_validate.validate(RESOURCES[kind], "1.31", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(RESOURCES[kind] | {"spek": {}}, "1.31", strict=True)


@pytest.mark.skipif("DASK_KUBERNETES" not in os.environ, reason="see .ci/run")
def test_the_dask_cluster_fits_the_operators_schema():
    [version] = yaml.safe_load((Path(os.environ["DASK_KUBERNETES"]) / CRD).read_text())["spec"][
        "versions"
    ]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    spec = RESOURCES["DaskCluster"]["spec"]
    jsonschema.validate(spec, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec | {"worker": spec["worker"] | {"replica": 1}}, schema)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_accepts_its_file():
    result = finished("docker-compose", "-f", FOLDER / "compose.yaml", "config", "--services")
    assert sorted(result.stdout.split()) == ["driver", "scheduler", "worker"], result.stderr


def test_every_containers_arguments_are_accepted():
    programs = {
        "scheduler": dask_scheduler.main,
        "worker": dask_worker.main,
        "run": typer.main.get_command(app).commands["run"],
    }
    cluster = RESOURCES["DaskCluster"]["spec"]
    pods = (cluster["worker"], cluster["scheduler"], RESOURCES["Job"]["spec"]["template"])
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"].values()
    lines = [pod["spec"]["containers"][0]["args"] for pod in pods] + [
        own["command"] for own in services
    ]
    for _, name, *arguments in lines:
        assert not programs[name].make_context(name, arguments).params.get("preload_argv")
