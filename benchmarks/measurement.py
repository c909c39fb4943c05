"""Run one tool on one workload, and give a record for each state."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import pandas as pd
import xarray as xr

from benchmarks import datasets, process
from benchmarks.process import Outcome, Record, Worker
from benchmarks.workloads import TRIAL_REPORT, Peer, Workload

PEER_STATES = ["empty", "warm", "refit", "two-cores"]
STATES = [*PEER_STATES, "priors", "command"]
# The fits of each process, in order. A refit needs the fit before it.
PROCESSES = [["empty"], ["warm", "priors", "refit"], ["two-cores"]]
SEEDS = {"empty": 1, "warm": 2, "two-cores": 2, "refit": 3, "priors": 4}  # two cores repeat the work of one
CALLS = ["summary", "predict", "contrast", "sensitivity", "loo", "mle", "save", "load", "report"]
CHAINS, DRAWS, QUICK_DRAWS = 4, 1000, 25
BAYESLM = Peer("bayeslm")
NO_CACHE = ["bayeslm", "rstanarm"]  # these compile nothing when they run


def worker_for(engine: str, options: argparse.Namespace) -> Worker:
    if engine == "bayeslm":
        return process.python_worker(sys.executable, "sample_bayeslm")
    if engine == "rstanarm":
        return process.r_worker(options.rscript, "sample_rstanarm.R")
    return process.python_worker(options.peer_python, f"sample_{engine}", parallel_chains=True)


def describe_draws(path: str) -> Record:
    """The smallest bulk ESS and each parameter's moments, by one ArviZ call whichever tool drew them."""
    table = pd.read_csv(path)
    table = table.loc[:, table.nunique() > 1]  # a constant, such as a correlation of 1, has no ESS
    values = table.to_numpy().reshape(CHAINS, -1, table.shape[1])
    ess = az.ess(xr.Dataset({"draws": (("chain", "draw", "parameter"), values)}), method="bulk")["draws"].to_numpy()
    moments = pd.DataFrame({"mean": table.mean(), "sd": table.std(), "mcse": table.std() / ess**0.5})
    return {"ess": float(ess.min()), "slowest": table.columns[ess.argmin()], "parameters": moments.to_dict("index")}


def gather(outcome: Outcome, requests: list[Record], draws: int, time_limit: float) -> Iterator[Record]:
    """Join each fit's record to those of its calls. The first step without a record is the one that failed."""
    lines, error = iter(outcome.records), outcome.error
    for request in requests:
        record = {"state": request["state"]}
        if fit := next(lines, None):
            record |= describe_draws(fit.pop("draws_file")) | fit
            # The names come first, so that `zip` takes no line of the next fit.
            record["calls"] = {call: line["seconds"] for call, line in zip(request["calls"], lines, strict=False)}
            if unfinished := request["calls"][len(record["calls"]) :]:
                record["error"] = f"{unfinished[0]}: {error}"
        else:
            record["error"] = error
            if error == outcome.error and outcome.out_of_time:
                record["most_ess_per_second"] = draws / time_limit
        if "error" in record:
            error = "not reached"
        yield record


def time_command(arguments: list[str], folder: Path, options: argparse.Namespace) -> Record:
    worker = process.python_worker(sys.executable, "command")
    outcome = process.run(worker, {"arguments": arguments}, folder, options.cores, options.time_limit)
    return {"state": "command"} | ({"error": outcome.error} if outcome.error else {"seconds": outcome.wall_seconds})


def time_trial_report(options: argparse.Namespace) -> Record:
    folder = options.work / "sampling" / TRIAL_REPORT
    arguments = ["fit", "models/repeated_measures.toml", "--report", str(folder / "trial.html")]
    return {"workload": TRIAL_REPORT, "tool": BAYESLM.label} | time_command(arguments, folder, options)


class Bench:
    """A workload's data files, and a folder of caches and logs for each tool."""

    def __init__(self, name: str, workload: Workload, options: argparse.Namespace) -> None:
        self.workload, self.options, self.folder = workload, options, options.work / "sampling" / name
        self.draws = QUICK_DRAWS if options.quick else DRAWS
        data = workload.table(options.reference_data)
        self.identity = {"workload": name, "rows": len(data)}
        self.data = datasets.write(data, self.folder / "data.csv")
        self.perturbed = datasets.write(datasets.perturbed(data, workload.response), self.folder / "perturbed.csv")

    def measure(self, peer: Peer, states: list[str]) -> Iterator[Record]:
        identity = self.identity | {"tool": peer.label}
        for first, *refits in PROCESSES:
            fits = [first, *(state for state in refits if state in states)]
            if not set(fits) & set(states):
                continue
            if first == "empty":
                shutil.rmtree(self.folder / peer.label / "cache", ignore_errors=True)
            else:
                self.fill_cache(peer)
            requests = [self._request(peer, state) for state in fits]
            outcome = self._run(peer, requests, CHAINS, 2 if first == "two-cores" else self.options.cores)
            for record in gather(outcome, requests, CHAINS * self.draws, self.options.time_limit):
                yield identity | record
        if "command" in states:
            yield identity | time_command(self._arguments(), self.folder / peer.label, self.options)

    def fill_cache(self, peer: Peer) -> None:
        """One chain, off the clock, unless this model has been run. JAX compiles for a number of draws."""
        marker = self._marker(peer)
        if peer.engine not in NO_CACHE and not (marker.exists() and marker.read_text() == json.dumps(self._job(peer))):
            self._run(peer, [self._request(peer, "warm")], chains=1, cores=1)

    def _marker(self, peer: Peer) -> Path:
        return self.folder / peer.label / "cache" / "filled"

    def _job(self, peer: Peer) -> Record:
        model = {key: getattr(self.workload, key) for key in ("formula", "family", "priors", "factor")}
        return model | peer.settings | {"draws": self.draws, "quick": self.options.quick}

    def _request(self, peer: Peer, state: str) -> Record:
        with_calls = peer == BAYESLM and self.workload.factor and state in self.options.call_states
        data = self.perturbed if state == "refit" else self.data
        return {"state": state, "data": data, "seed": SEEDS[state], "calls": CALLS if with_calls else []}

    def _run(self, peer: Peer, requests: list[Record], chains: int, cores: int) -> Outcome:
        job, worker = self._job(peer) | {"fits": requests, "chains": chains}, worker_for(peer.engine, self.options)
        outcome = process.run(worker, job, self.folder / peer.label, cores, self.options.time_limit)
        if outcome.records or outcome.out_of_time:
            self._marker(peer).parent.mkdir(exist_ok=True)
            self._marker(peer).write_text(json.dumps(self._job(peer)))
        return outcome

    def _arguments(self) -> list[str]:
        settings = {"data": self.data, "family": self.workload.family, "draws": self.draws, "seed": SEEDS["warm"]}
        priors = [f"--prior={name}={prior}" for name, prior in self.workload.priors.items()]
        return ["fit", self.workload.formula, *(f"--{key}={value}" for key, value in settings.items()), *priors]
