"""Slow, plain versions of the fast paths, written from the formulas alone."""

import numpy as np
import scipy.linalg


def ridge(H, Y, alpha, penalty=0, weights=None):
    """Coefficients and intercept of the centred ridge."""
    weights = np.ones(len(H)) if weights is None else weights
    h_mean, y_mean = np.average(H, 0, weights), np.average(Y, 0, weights)
    weighted = (H - h_mean).T * weights
    gram = weighted @ (H - h_mean) + alpha * np.eye(H.shape[1]) + penalty
    beta = np.linalg.solve(gram, weighted @ (Y - y_mean))
    return beta, y_mean - h_mean @ beta


def leave_one_out(H, Y, alpha, weights=None):
    """Each row's residual under the ridge that was fitted without it."""
    weights = np.ones(len(H)) if weights is None else weights
    residuals = np.empty_like(Y)
    for row in range(len(H)):
        others = np.arange(len(H)) != row
        beta, intercept = ridge(H[others], Y[others], alpha, weights=weights[others])
        residuals[row] = Y[row] - H[row] @ beta - intercept
    return residuals


def alignment(X, n_components, n_neighbors):
    """Dense Phi, and the number of patches that hold each row."""
    phi, counts = np.zeros((len(X), len(X))), np.zeros(len(X))
    for row in X:
        patch = np.argsort(np.linalg.norm(X - row, axis=1))[: n_neighbors + 1]
        left = np.linalg.svd(X[patch] - X[patch].mean(axis=0))[0][:, :n_components]
        G = np.column_stack([np.full(len(patch), len(patch) ** -0.5), left])
        phi[np.ix_(patch, patch)] += np.eye(len(patch)) - G @ G.T
        counts[patch] += 1
    return phi, counts


def ltsa(X, n_components, n_neighbors, balanced):
    """Eigenvalues and centred eigenvectors, after the constant one."""
    phi, counts = alignment(X, n_components, n_neighbors)
    values, vectors = scipy.linalg.eigh(phi, np.diag(counts) if balanced else None)
    wanted = vectors[:, 1 : n_components + 1]
    return values[1 : n_components + 1], wanted - wanted.mean(axis=0)
