"""Sample walks from a Markov chain, with softmax called inside the sampler's own compiled loop."""

import numba
import numpy as np

import softmaxkit


@numba.njit(parallel=True)
def sample_walks(logits: np.ndarray, temperature: float, uniforms: np.ndarray) -> np.ndarray:
    """Each walk starts in state 0. A repetition penalty changes the logits, so no table can be made ahead."""
    n_walks, n_steps = uniforms.shape
    n_states = len(logits)
    walks = np.empty((n_walks, n_steps), np.int64)
    for walk in numba.prange(n_walks):
        p, visits, state = np.empty(n_states), np.zeros(n_states), 0
        for step in range(n_steps):
            for k in range(n_states):
                p[k] = logits[state, k] / temperature - 0.1 * visits[k]
            softmaxkit.softmax(p, out=p)
            cumulative = np.cumsum(p)
            state = np.searchsorted(cumulative, uniforms[walk, step] * cumulative[-1], side="right")
            visits[state] += 1
            walks[walk, step] = state
    return walks


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(12, 12))
    np.fill_diagonal(logits, -np.inf)  # A masked class has probability exactly 0.
    walks = sample_walks(logits, 0.8, rng.random((20_000, 15)))

    first_steps = np.bincount(walks[:, 0], minlength=12) / len(walks)
    error = abs(first_steps - softmaxkit.softmax(logits[0] / 0.8)).max()
    print("one walk:", walks[0])
    print("steps that stayed put:", np.sum(walks[:, 1:] == walks[:, :-1]))
    print(f"largest error in the first step's frequencies: {error:.4f}")
