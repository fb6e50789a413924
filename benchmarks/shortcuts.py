"""The figures of docs/results/shortcuts.md: one job on MNIST with a planted shortcut, and its test accuracy.

    python benchmarks/shortcuts.py method=debias shortcut=background agreement=0.997 data_seed=7 [color_swap=false]

`shortcut` and `agreement` are data options. Every other name=value is a keyword of `cibp_jax.train`.
"""

import json
import sys
import time

import numpy as np

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset


def main(shortcut, agreement, **keywords):
    keywords = {name: json.loads(value) if value in ("true", "false") else value for name, value in keywords.items()}
    keywords |= {"dataset": "colored_mnist", "data_option": (f"shortcut={shortcut}", f"agreement={agreement}")}
    began = time.process_time()
    model = cibp_jax.train(report=False, quiet=True, **keywords)
    print(f"{time.process_time() - began:.0f} CPU seconds")
    data = load_dataset(DataOptions.pick(keywords))
    test = data.split == "test"

    def accuracy(trained, run):
        return f"{np.mean(trained.predict(run, data.inputs[test])['prediction'] == data.label.values[test]):.2%}"

    for name, trained in model.trained.items():
        for run in trained.chosen:
            print(f"{name}, {run}: {accuracy(trained, run)}", *trained.candidates(run), sep="\n  ", flush=True)
            if name == "debias":
                trained.model(run)["debiased"] = np.False_
                print(f"  Its plain network: {accuracy(trained, run)}", flush=True)


if __name__ == "__main__":
    main(**dict(argument.split("=", 1) for argument in sys.argv[1:]))
