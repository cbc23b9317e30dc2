import pytest
from lab import root

from nursery_sup import Backoff
from nursery_sup.testing import open_trial, run_trial


def test_a_trial_crashes_a_child_and_sees_the_order_under_a_mock_clock(lab):
    async def scenario(trial):
        assert trial.steps("ready") == ["ready db", "ready web", "ready"]
        await trial.crash("db", OSError("reset"))
        assert trial.steps("crashed", "stopped", "ready") == ["crashed db", "stopped web"]
        await trial.wait_for("ready web", timeout=7200)
        trial.assert_order("crashed db", "ready db", "ready web")
        return trial.tree.status("db").last_exit.error

    spec = root(lab.task("db", backoff=Backoff(3600)), lab.task("web"), strategy="rest_for_one")
    assert run_trial(spec, scenario) == "OSError: reset"


async def test_a_wrong_order_or_a_missing_event_fails_with_the_events_that_did_happen(lab, autojump_clock):
    async with open_trial(root(*lab.tasks("ab"))) as trial:
        with pytest.raises(AssertionError, match=r'(?s)"ready a" did not happen after "ready b".*a is ready'):
            trial.assert_order("ready b", "ready a")
        with pytest.raises(AssertionError, match="within 5 s"):
            await trial.wait_for("crashed a", timeout=5)
    trial.assert_order("stopped b", "stopped a")
