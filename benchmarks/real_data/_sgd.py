"""`SoftmaxSGD` against scikit-learn's one true softmax SGD, `MLPClassifier` with no hidden layer."""

from typing import Any

from _datasets import Dataset
from _timing import best_time, peer_time
from sklearn.linear_model import SGDClassifier
from sklearn.neural_network import MLPClassifier

from softmaxkit import SoftmaxRegression, SoftmaxSGD


def measure(data: Dataset, cap: float) -> dict[str, Any]:
    model = SoftmaxSGD(alpha=data.l2, random_state=0)
    epochs = model.max_iter
    model.fit(data.X, data.y)
    seconds, _ = best_time(lambda: model.fit(data.X, data.y), 1.5)
    # MLPClassifier divides its alpha by the batch's size.
    alpha = data.l2 * min(200, len(data.y))
    peer = MLPClassifier((), alpha=alpha, max_iter=epochs, n_iter_no_change=epochs, random_state=0)
    peer_seconds, *_ = peer_time(lambda: peer.fit(data.X, data.y))
    assert peer.n_iter_ == model.n_iter_
    models = {
        "SoftmaxSGD": model,
        "SoftmaxRegression": SoftmaxRegression(C=data.C).fit(data.X, data.y),
        "MLPClassifier": peer,
        "SGDClassifier": SGDClassifier("log_loss", alpha=data.l2, max_iter=5, random_state=0).fit(data.X, data.y),
    }
    return {
        "speed_up": peer_seconds / seconds,
        "epochs": epochs,
        "seconds": {"SoftmaxSGD": seconds, "MLPClassifier": peer_seconds},
        "accuracy": {name: fitted.score(data.X_test, data.y_test) for name, fitted in models.items()},
    }
