"""Passes of a Gaussian hidden Markov model over a sequence.

A model is one flat array, so that a call costs little: a chain (see `hmm_steps`) followed by the emissions' moments.
Values are (steps, fields). A pass that meets a value it cannot use returns NaN, having changed nothing.
"""

import math

import numpy as np

from spoolwatch.events import Floats, Ints
from spoolwatch.models.compiled import kernel, leaf
from spoolwatch.models.hmm_steps import (
    learn_transitions,
    likeliest,
    log_transitions,
    predict_step,
    viterbi_step,
    weigh_step,
)
from spoolwatch.models.moments import LARGEST_VALUE, MOMENTS, VARIANCE, learn_moments, log_density


@leaf
def _usable(values: Floats) -> bool:
    for step in range(len(values)):
        for field in range(values.shape[1]):
            if abs(values[step, field]) > LARGEST_VALUE:
                return False
    return True


@leaf
def _emit(model: Floats, values: Floats, log_emission: Floats) -> None:
    states = len(log_emission)
    for state in range(states):
        log_emission[state] = log_density(model[states * (states + 2) :], states * MOMENTS, state, values, 0.0)


@leaf
def _learn_emissions(model: Floats, states: int, values: Floats, memory: float, floors: Floats) -> None:
    for field in range(len(values)):
        if not math.isnan(values[field]):
            for state in range(states):
                at = states * (states + 2) + (field * states + state) * MOMENTS
                learn_moments(model, at, values[field], model[state], memory)
                model[at + VARIANCE] = max(model[at + VARIANCE], floors[field])


@kernel
def forward(model: Floats, values: Floats, begun: bool, memory: float, floors: Floats, filtered: Floats) -> float:
    """Filters on from the model's belief, and learns too if `memory` is above 0. Returns the log-likelihood."""
    if not _usable(values):
        return math.nan
    states, total = filtered.shape[1], 0.0
    work = np.empty(4 * states)
    log_emission = work[3 * states :]
    for step in range(len(values)):
        _emit(model, values[step], log_emission)
        if begun:
            predict_step(model, states, work)
        log_likelihood = weigh_step(model, log_emission)
        total += log_likelihood
        if memory > 0 and log_likelihood > -math.inf:
            if begun:
                learn_transitions(model, states, work, memory)
            _learn_emissions(model, states, values[step], memory, floors)
        for state in range(states):
            filtered[step, state] = model[state]
        begun = True
    return total


@kernel
def viterbi(model: Floats, log_start: Floats, values: Floats, path: Ints) -> float:
    """Fills in the likeliest path; returns its joint log-probability with the values."""
    if not _usable(values):
        return math.nan
    states = len(log_start)
    work, came_from = np.empty(states * (states + 4)), np.empty(len(values) * states, np.uint8)
    scores, log_emission, log_moves = work[2 * states :], work[3 * states : 4 * states], work[4 * states :]
    log_transitions(model, states, states, log_moves)
    for step in range(len(values)):
        _emit(model, values[step], log_emission)
        if step:
            viterbi_step(scores, log_moves, log_emission, work)
        for state in range(states):
            if step:
                came_from[step * states + state] = work[state]
            else:
                scores[state] = log_start[state] + log_emission[state]
    last = state = likeliest(scores, states)
    for step in range(len(values) - 1, -1, -1):
        path[step] = state
        state = came_from[step * states + state]
    return float(scores[last]) if len(values) else 0.0


@kernel
def smooth(model: Floats, values: Floats, smoothed: Floats, moves: Floats) -> float:
    """Fills in each step's state probabilities given all values, and adds up the expected moves between states."""
    if not _usable(values):
        return math.nan
    steps, states = smoothed.shape
    work, total = np.empty(states * (states + 4)), 0.0
    log_emission, log_moves = work[3 * states : 4 * states], work[4 * states :]
    log_transitions(model, states, states, log_moves)
    # On the way forward `smoothed` holds log filtered probabilities.
    for step in range(steps):
        _emit(model, values[step], log_emission)
        if step:
            predict_step(model, states, work)
        total += weigh_step(model, log_emission)
        for state in range(states):
            smoothed[step, state] = model[states + state] if step < steps - 1 else model[state]
    for step in range(steps - 2, -1, -1):
        _smooth_back(smoothed[step], smoothed[step + 1], log_moves, moves, work)
    return total


@kernel(_nrt=False, fastmath=False)
def _smooth_back(now: Floats, later: Floats, log_moves: Floats, moves: Floats, work: Floats) -> None:
    """Turns a step's log filtered probabilities into smoothed ones, given those of the step after."""
    states = len(now)
    for source in range(states):
        work[source], now[source] = now[source], 0.0
    for target in range(states):
        peak, total = -math.inf, 0.0
        for source in range(states):
            peak = max(peak, work[source] + log_moves[source * states + target])
        if peak > -math.inf:
            for source in range(states):
                work[states + source] = math.exp(work[source] + log_moves[source * states + target] - peak)
                total += work[states + source]
            for source in range(states):
                moved = later[target] * work[states + source] / total
                moves[source, target] += moved
                now[source] += moved
