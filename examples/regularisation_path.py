"""Choose an L1 penalty by cross-validation, and plot the coefficient path and the validation curve.

python examples/regularisation_path.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import softmaxkit


def main(picture: str = "regularisation_path.png") -> None:
    data = load_breast_cancer()
    X, X_test, y, y_test = train_test_split(data.data, data.target, stratify=data.target, random_state=0)
    # The solver needs no scaling, but the penalty is fair to the columns only if they share a unit.
    scaler = StandardScaler().fit(X)
    model = softmaxkit.SoftmaxRegressionCV(np.geomspace(0.005, 20, 40), l1_ratios=[1]).fit(scaler.transform(X), y)
    print(f"best C: {model.C_:.2g}")
    print(f"features kept: {np.count_nonzero(model.coef_)} of {model.coef_.size}")
    print(f"held-out accuracy: {model.score(scaler.transform(X_test), y_test):.3f}")

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    path, curve = figure.subplots(1, 2, sharex=True)
    weights = model.coef_path_[:, 0]
    path.plot(model.Cs_, weights, color="0.75", linewidth=0.8)
    for column in abs(model.coef_[0]).argsort()[:-5:-1]:
        path.plot(model.Cs_, weights[:, column], label=data.feature_names[column])
    path.set(title="Coefficient path", ylabel="weight")
    path.legend(frameon=False, loc="lower left")

    losses = -model.scores_[:, 0]
    curve.fill_between(model.Cs_, losses.min(0), losses.max(0), alpha=0.2, label="range of the folds")
    curve.plot(model.Cs_, losses.mean(0), label="mean")
    curve.set(title="Validation curve", ylabel="held-out log loss")
    for axes in path, curve:
        axes.axvline(model.C_, color="black", linestyle=":", label="chosen C")
        axes.set(xscale="log", xlabel="C (a weaker penalty to the right)")
    curve.legend(frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
