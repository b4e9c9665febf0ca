"""A home's runs and deployments in Prefect."""

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort

from flows.run import home_tag


def own_runs(home):
    own = FlowRunFilter(tags={"all_": [home_tag(home)]})
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=own, sort=FlowRunSort.EXPECTED_START_TIME_ASC)


def own_deployments(home):
    """The keys are their names, without the home's id."""
    own = DeploymentFilter(tags={"all_": [home_tag(home)]})
    with get_client(sync_client=True) as client:
        found = client.read_deployments(deployment_filter=own)
    return {each.name.rpartition("-")[0]: each for each in found}
