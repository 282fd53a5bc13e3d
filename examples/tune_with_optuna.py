"""Tunes a model with Optuna, and stops each trial that falls behind the others.

python examples/tune_with_optuna.py datasets/movielens/train.parquet liked --drop rating loved
"""

import argparse

import optuna

import xdl


class Pruner(xdl.Hook):
    """Reports each evaluation to the trial. Its exception ends the run, and reaches Optuna."""

    def __init__(self, trial: optuna.Trial, task: str) -> None:
        self.trial = trial
        self.task = task

    def after_evaluation(self, step: int, metrics: dict) -> None:
        self.trial.report(metrics[self.task]["logloss"], step)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def tune(model: xdl.Model, output: str, trials: int) -> optuna.Study:
    """Trials are compared on the model's evaluation rows, and never see its test rows."""
    [task] = model["tasks"]

    def objective(trial: optuna.Trial) -> float:
        settings = {
            "optimizer.dense.lr": trial.suggest_float("dense_lr", 1e-4, 1e-2, log=True),
            "optimizer.sparse.lr": trial.suggest_float("sparse_lr", 1e-3, 0.5, log=True),
        }
        folder = f"{output}/trial-{trial.number}"
        hooks = [Pruner(trial, task)]
        run = xdl.train(model, test=[], output=folder, set=settings, hooks=hooks, quiet=True)
        trial.set_user_attr("run", run.path)
        return run.summary["eval"][task]["logloss"]

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=1),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    study.optimize(objective, n_trials=trials)
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Parquet files")
    parser.add_argument("label", help="a column of 0 and 1")
    parser.add_argument("--drop", nargs="*", default=[], help="columns to leave out")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--output", default="runs/tuning", help="a new folder")
    flags = parser.parse_args()

    model = xdl.init(flags.data, label=flags.label, drop=flags.drop)
    best = tune(model, flags.output, flags.trials).best_trial
    print(f"logloss {best.value:.4f} with {best.params}, in {best.user_attrs['run']}")


if __name__ == "__main__":
    main()
