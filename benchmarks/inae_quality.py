"""InAE's features against its peers', by the test error of a linear SVM, over paired seeds.

python -m benchmarks.inae_quality images.npz                    # the published table
python -m benchmarks.inae_quality images.npz --tune inae tau=3  # one setting, on validation rows

The file holds `train` and `train_labels`, or give an IDX file with --labels. 3,000 rows train
and 2,000 others test. Tuning fits on 2,500 of the training rows and scores the other 500.
"""

import argparse

import numpy as np
import yaml

from benchmarks.summary import mean_and_error
from inae_jax.metrics import linear_svm, svm_errors
from inae_jax.settings import StackSettings
from inae_jax.stack import fit_stack
from mcae_jax.core.data.data_settings import DataSettings
from mcae_jax.core.data.splits import load_splits
from mcae_jax.core.report.tables import markdown_table

TRAIN, VALIDATION, TEST = 3000, 500, 2000
FEW_LABELS, FEW_LABEL_DRAWS, FEW_LABEL_PENALTY = 10, 20, 0.1

# Each method's best settings on the validation rows; InAE's are its defaults.
METHODS: dict[str, dict | None] = {
    "inae": {},
    "inae, one width": {"sigma": "median"},
    "inae, tau = 0": {"tau": 0},
    "dae": {"method": "dae", "noise": 0.6, "reconstruction": "squared"},
    "ae": {"method": "ae", "rounds": 0},
    "pixels": None,
}

Part = tuple[np.ndarray, np.ndarray]


def few_label_error(train: Part, test: Part, seed: int) -> float:
    """The mean over draws of ten labelled rows per class. All methods get the same draws."""
    rng, (features, labels), errors = np.random.default_rng(seed), train, []
    for _ in range(FEW_LABEL_DRAWS):
        classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        known = np.concatenate([rng.choice(rows, FEW_LABELS, replace=False) for rows in classes])
        model = linear_svm(features[known], labels[known], FEW_LABEL_PENALTY)
        errors.append(np.mean(model(test[0]) != test[1]))
    return float(np.mean(errors))


def errors(options: dict | None, train: Part, test: Part, seed: int) -> np.ndarray:
    """In per cent, with all labels and with few."""
    if options is not None:
        model = fit_stack(StackSettings(**options), train[0], seed)
        train, test = ((model.transform(rows), labels) for rows, labels in (train, test))
    fitted, held_out = split(train)
    return 100 * np.array(
        [svm_errors(fitted, held_out, test)[1], few_label_error(train, test, seed)]
    )


def split(part: Part) -> tuple[Part, Part]:
    rows, labels = part
    return (rows[VALIDATION:], labels[VALIDATION:]), (rows[:VALIDATION], labels[:VALIDATION])


def with_error(values: np.ndarray) -> list[str]:
    return list(map(mean_and_error, values.T))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--labels")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tune", nargs="+", action="append", metavar=("METHOD", "KEY=VALUE"))
    options = parser.parse_args()
    data = DataSettings(
        source=options.source,
        labels=options.labels,
        train_rows=TRAIN,
        validation_rows=0,
        test_rows=TEST,
    )
    train, _, test = ((part.clean, np.asarray(part.labels)) for part in load_splits(data, seed=0))
    for name, *changes in options.tune or ():
        pairs = (change.split("=") for change in changes)
        chosen = {"method": name} | {key: yaml.safe_load(value) for key, value in pairs}
        scores = [errors(chosen, *split(train), seed) for seed in range(options.seeds)]
        print(name, *changes, np.mean(scores, axis=0).round(2), flush=True)
    if options.tune:
        return
    results = {
        name: np.array([errors(chosen, train, test, seed) for seed in range(options.seeds)])
        for name, chosen in METHODS.items()
        if name == "inae" or name in options.methods
    }
    table = [
        [name, *with_error(values), *with_error(values - results["inae"])]
        for name, values in results.items()
    ]
    header = ["Features", "All labels", "10 per class", "All, less InAE's", "10, less InAE's"]
    print(markdown_table(header, table))


if __name__ == "__main__":
    main()
