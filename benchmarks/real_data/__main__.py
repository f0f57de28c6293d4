"""Compare the estimators, `sgd_epoch` and the sparse gradient with their peers on real data.

    python benchmarks/real_data --fashion DIR --banking77 DIR --penguins FILE --out reports/current

Data whose location is not given is left out. Results replace their own entries in OUT/estimators.json, so a part can
be run again alone. Needs the extras `report` and `peers`, pandas, and `dask` for the part `cluster`.
"""

import argparse
import dataclasses
import importlib
import json
import warnings
from pathlib import Path

import _datasets
from _plot import plot
from sklearn.exceptions import ConvergenceWarning

from softmaxkit_reports._results._machine import new_results

PARTS = ("fits", "solvers", "sgd", "epochs", "gradient", "cluster")
VERSION = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    parser.add_argument("--banking77", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--penguins", type=Path, help="penguins.csv")
    parser.add_argument("--data", nargs="+", choices=_datasets.NAMES, default=_datasets.NAMES)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--cap", type=float, default=10, help="stop lengthening a slow solver's run at these seconds")
    parser.add_argument("--out", type=Path, default=Path("build/real_data"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    args.out.mkdir(parents=True, exist_ok=True)
    file = args.out / "estimators.json"
    results = json.loads(file.read_text()) if file.exists() else {"version": VERSION}
    results["machine"] = dataclasses.asdict(new_results("real_data").machine)
    for data in _datasets.load(args):
        for part in args.parts:
            if found := importlib.import_module(f"_{part}").measure(data, args.cap):
                results.setdefault(part, {})[data.name] = found
                print(data.name, part, json.dumps({key: found[key] for key in found if key != "curves"}), flush=True)
                file.write_text(json.dumps(results, indent=1) + "\n")
    if "fits" in results:
        plot(results, args.out / "estimators.svg")


if __name__ == "__main__":
    main()
