import httpx
import optuna
import optuna_dashboard


def dashboard_trials(url):
    """The states of the only study's trials, as optuna-dashboard's own API gives them."""
    storage = optuna.storages.RDBStorage(url)
    transport = httpx.WSGITransport(optuna_dashboard.wsgi(storage))
    with httpx.Client(transport=transport, base_url="http://dashboard") as client:
        [summary] = client.get("/api/studies").json()["study_summaries"]
        trials = client.get(f"/api/studies/{summary['study_id']}").json()["trials"]
    storage.engine.dispose()
    return [trial["state"] for trial in trials]
