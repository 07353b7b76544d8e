"""log h for three problems, written the usual way: vectorized NumPy, and a scalar numba ODE solver.

Each function takes the data, the subjects' order, the parameters and the effects (subjects, draws), and
gives a job that returns log h (subjects, draws).
"""

import numba
import numpy as np
from scipy.integrate import RK45

TOLERANCE = 1e-4
A, B, E = RK45.A, RK45.B, RK45.E


def _padded(data, ids, *columns):
    """Each column as (subjects, rows). The padding has EVID 2 and repeats the last time."""
    table = data.assign(row=data.groupby("ID").cumcount()).set_index(["ID", "row"])
    wide = (table[column].unstack().loc[ids] for column in columns)
    return [
        (w.ffill(axis=1) if c == "TIME" else w.fillna(2 * (c == "EVID"))).to_numpy(float)
        for c, w in zip(columns, wide, strict=True)
    ]


def _normal(dv, mean, sd):
    return -0.5 * ((dv - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def _individual(params, effects, names):
    return [params[name] * np.exp(effects[f"eta_{name}"]) for name in names.split()]


def theophylline(data, ids, params, effects):
    time, dv = (column[..., None] for column in _padded(data[data["EVID"] == 0], ids, "TIME", "DV"))
    dose = data.groupby("ID")["AMT"].max().loc[ids].to_numpy()[:, None, None]

    def job(_):
        ka, cl, v = (value[:, None] for value in _individual(params, effects, "ka cl v"))
        k = cl / v
        mean = dose * ka / (v * (ka - k)) * (np.exp(-k * time) - np.exp(-ka * time))
        return _normal(dv, mean, params["add"]).sum(axis=1)

    return job


def oral_2cpt(data, ids, params, effects):
    """A sum of three exponentials, each carried from row to row."""
    time, dv, amount, evid, interval = (
        c.T[..., None] for c in _padded(data, ids, "TIME", "DV", "AMT", "EVID", "II")
    )

    def job(_):
        ka, cl, v, q, vp = _individual(params, effects, "ka cl v q vp")
        total, back = (cl + q) / v + q / vp, q / vp
        root = np.sqrt(total**2 - 4 * cl / v * back)
        rates = np.stack([(total + root) / 2, (total - root) / 2, ka])
        sizes = ka / v * (back - rates) / ((np.roll(rates, 1, 0) - rates) * (np.roll(rates, 2, 0) - rates))
        terms, log_h = np.zeros(rates.shape), 0.0
        for row in range(len(time)):
            terms *= np.exp(-rates * (time[row] - time[max(row - 1, 0)]))
            if amount[row].any():
                terms += amount[row] * sizes
            if interval[row].any():
                steady = amount[row] * sizes / -np.expm1(-rates * np.maximum(interval[row], 1e-9))
                terms = np.where(interval[row] > 0, steady, terms)
            if (evid[row] == 0).any():
                mean = np.where(evid[row] == 0, terms.sum(axis=0), 1.0)
                log_h = log_h + (evid[row] == 0) * _normal(dv[row], mean, params["prop"] * mean)
        return log_h

    return job


@numba.njit(fastmath=True)
def _michaelis_menten(time, dv, amount, evid, ka, vm, km, v, prop):
    log_h, depots, centrals = np.zeros(ka.shape), np.empty(7), np.empty(7)
    for i in range(ka.shape[0]):
        for m in range(ka.shape[1]):
            depot, central, now, step, peak = 0.0, 0.0, 0.0, 0.1, 1e-100
            for row in range(time.shape[1]):
                first = 0
                while now < time[i, row]:
                    size = min(step, time[i, row] - now)
                    for stage in range(first, 7):
                        a, b = depot, central
                        for j in range(stage):
                            weight = size * (A[stage, j] if stage < 6 else B[j])
                            a, b = a + weight * depots[j], b + weight * centrals[j]
                        depots[stage] = -ka[i, m] * a
                        centrals[stage] = ka[i, m] * a - vm[i, m] * b / (km[i, m] * v[i, m] + b)
                    first, depot_error, central_error = 1, 0.0, 0.0
                    for j in range(7):
                        depot_error = depot_error + E[j] * depots[j]
                        central_error = central_error + E[j] * centrals[j]
                    error = max(
                        abs(depot_error) / (abs(a) + 1e-2 * peak), abs(central_error) / (abs(b) + 1e-7 * peak)
                    )
                    error *= size / TOLERANCE
                    if error <= 1:
                        depot, central, now = a, b, now + size
                        depots[0], centrals[0] = depots[6], centrals[6]
                    if error > 1 or size == step:
                        step = size * min(5.0, max(0.2, 0.9 * (error + 1e-10) ** -0.2))
                depot += amount[i, row]
                peak = max(peak, depot)
                if evid[i, row] == 0:
                    sd = prop * abs(central) / v[i, m]
                    log_h[i, m] -= 0.5 * ((dv[i, row] - central / v[i, m]) / sd) ** 2 + np.log(
                        sd * np.sqrt(2 * np.pi)
                    )
    return log_h


def oral_mm(data, ids, params, effects):
    columns = _padded(data, ids, "TIME", "DV", "AMT", "EVID")
    return lambda _: _michaelis_menten(*columns, *_individual(params, effects, "ka vm km v"), params["prop"])


INTEGRANDS = {function.__name__: function for function in (theophylline, oral_2cpt, oral_mm)}
