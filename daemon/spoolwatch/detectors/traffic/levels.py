"""A key's traffic as a vector of residuals, relative to its own history.

An event adds a weight to each channel. A level is a channel's sum, fading over one of three time scales. There is one
residual per channel, near a standard normal's when the key is like itself: volume against its usual daily peak, and
each other channel's share of the messages against its usual share.

A key's history moves once per window, about a day of its activity, so an attack cannot teach it while it ramps up.
"""

import math
from typing import Annotated

from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats, Record
from spoolwatch.models.stats.seasonality import DAY, HOUR

CHANNELS = 6
VOLUME, STRANGERS, NETWORKS, BOUNCES, DEFERRALS, MESSAGES = range(CHANNELS)
FEATURES = 5
"""Each channel has a residual but the last, which the shares are taken of."""
SCALES = (600.0, 2 * HOUR, DAY)
MIDDLE_SCALE = 1
DAILY_SCALE = 2

# Mail comes in clumps: large counts vary by a quarter, and no share is known better than from 100 messages.
_CLUMPING = 16.0
_MOST_EVIDENCE = 100.0
# In windows.
_KEY_MEMORY = 30
_CROWD_MEMORY = 2000.0
_RECORD_MEMORY = 180 * DAY  # a monthly run is still remembered well
_BORROWED_MESSAGES = 15.0
_CROWD_MESSAGES = 5.0  # the most that one window adds to the crowd's shares, so that no bulk sender sets them
_FIRST_SHARES = (0.0, 0.8, 0.3, 0.05, 0.05)
# A few of anything are no news, however clean the past.
_LEAST_SHARES = (0.0, 0.1, 0.05, 0.03, 0.03)
_ORDINARY_RESIDUAL = 2.5  # a key's record excuses only what lies above this
_SETTLING_IN = 7 * DAY  # a new key's contacts and networks are all new


class Window(Record):
    """About a day of one key's activity."""

    sums: Annotated[Floats, CHANNELS]
    peak_volumes: Annotated[Floats, len(SCALES)]
    peak_residuals: Annotated[Floats, FEATURES]


class History(Record):
    """The past windows of a key, or of the crowd of all keys. Everything in it fades."""

    windows: int
    sums: Annotated[Floats, CHANNELS]
    usual_peaks: Annotated[Floats, len(SCALES)]
    highest_peaks: Annotated[Floats, len(SCALES)]
    highest_residuals: Annotated[Floats, FEATURES]


class Expected(Record):
    """What a window is held against."""

    volumes: Annotated[Floats, len(SCALES)]
    """With their variance stabilised."""
    shares: Annotated[Floats, FEATURES]
    allowed_residuals: Annotated[Floats, FEATURES]


class Bouncing(Record):
    """The levels of all keys together, at the middle scale."""

    bounces: float
    messages: float


@kernel
def _stabilised(count: float) -> float:
    """The scale on which a negative binomial count has unit variance."""
    return 2 * math.sqrt(_CLUMPING) * math.asinh(math.sqrt(count / _CLUMPING))


@kernel(inline=True)
def _share_residual(count: float, messages: float, usual: float) -> float:
    """The root of the binomial deviance, or 0 where the share is not above the usual."""
    messages = max(messages, count)
    if count <= usual * messages or count < 0.1:
        return 0.0
    seen = count / messages
    deviance = seen * math.log(seen / usual)
    if seen < 1:
        deviance += (1 - seen) * math.log((1 - seen) / (1 - usual))
    return math.sqrt(max(2 * deviance * messages / (1 + messages / _MOST_EVIDENCE), 0.0))


@kernel
def others_bouncing(everyone: Bouncing, levels: Floats, weights: Floats, elapsed: float) -> float:
    """Adds the event to `everyone`, and returns the share of other keys' mail that bounces."""
    kept = math.exp(-elapsed / SCALES[MIDDLE_SCALE])
    everyone.bounces = everyone.bounces * kept + weights[BOUNCES]
    everyone.messages = everyone.messages * kept + weights[MESSAGES]
    own = levels[MIDDLE_SCALE]
    return float(
        min((everyone.bounces - own[BOUNCES]) / (abs(everyone.messages - own[MESSAGES]) + _CROWD_MESSAGES), 0.99)
    )


@kernel(inline=True)
def add_event(levels: Floats, window: Window, weights: Floats, elapsed: float) -> None:
    """`levels` are (scales, channels)."""
    for scale in range(len(SCALES)):
        kept = math.exp(-elapsed / SCALES[scale])
        for channel in range(CHANNELS):
            levels[scale, channel] = levels[scale, channel] * kept + weights[channel]
    for channel in range(CHANNELS):
        window.sums[channel] += weights[channel]


@kernel(inline=True)
def _residual(level: Floats, expected: Expected, scale: int, channel: int, owed: float, bouncing: float) -> float:
    if channel == VOLUME:
        volume = max(level[VOLUME] - owed, 0.0)
        if 2 * math.sqrt(volume) <= expected.volumes[scale]:  # a bound that is quicker to work out
            return 0.0
        return float(_stabilised(volume) - expected.volumes[scale])
    if channel == BOUNCES and level[VOLUME] > 0:
        # A sender is not to blame when old contacts bounce, or when everyone's mail does.
        usual = max(expected.shares[channel], bouncing)
        return _share_residual(min(level[BOUNCES], level[STRANGERS]), level[MESSAGES], usual)
    return _share_residual(level[channel], level[MESSAGES], expected.shares[channel])


@kernel
def fill_residuals(
    levels: Floats, window: Window, expected: Expected, owed: float, bouncing: float, residuals: Floats
) -> int:
    """Writes each channel's largest residual over the scales; returns the shortest scale that shows most of them.

    `owed` is volume that an outage held back, and `bouncing` the share of others' mail that bounces. The window keeps
    the peaks.
    """
    residuals.fill(0.0)
    best_scale = 0
    best_size = 0.0
    for scale in range(len(SCALES)):
        window.peak_volumes[scale] = max(window.peak_volumes[scale], levels[scale, VOLUME])
        size = 0.0
        for channel in range(FEATURES):
            residual = _residual(levels[scale], expected, scale, channel, owed, bouncing)
            window.peak_residuals[channel] = max(window.peak_residuals[channel], residual)
            residual = max(residual - expected.allowed_residuals[channel], 0.0)
            residuals[channel] = max(residuals[channel], residual)
            size += residual**2
        if size > 1.5 * best_size:
            best_scale = scale
            best_size = size
    return best_scale


@kernel
def fill_peak_residuals(window: Window, expected: Expected, residuals: Floats) -> None:
    for channel in range(FEATURES):
        residuals[channel] = max(window.peak_residuals[channel] - expected.allowed_residuals[channel], 0.0)


@kernel
def learn_own(history: History, window: Window, elapsed: float) -> None:
    history.windows += 1
    rate = 1 / min(history.windows, _KEY_MEMORY)
    kept = math.exp(-min(elapsed, 60 * DAY) / _RECORD_MEMORY)
    for channel in range(CHANNELS):
        history.sums[channel] = history.sums[channel] * (1 - 1 / _KEY_MEMORY) + window.sums[channel]
    for scale, peak in enumerate(window.peak_volumes):
        history.usual_peaks[scale] += rate * (peak - history.usual_peaks[scale])
        history.highest_peaks[scale] = max(history.highest_peaks[scale] * kept, peak)
    for channel, residual in enumerate(window.peak_residuals):
        history.highest_residuals[channel] = max(history.highest_residuals[channel] * kept, residual)


@kernel
def learn_crowd(crowd: History, window: Window) -> None:
    """Recent windows count for more, since at first every contact is new. Peaks are averaged as logarithms."""
    crowd.windows += 1
    rate = 1 / min(1 + crowd.windows / 4, _CROWD_MEMORY)
    weight = _CROWD_MESSAGES / max(window.sums[MESSAGES], _CROWD_MESSAGES)
    for channel in range(CHANNELS):
        crowd.sums[channel] = crowd.sums[channel] * (1 - rate) + weight * window.sums[channel]
    for scale, peak in enumerate(window.peak_volumes):
        crowd.usual_peaks[scale] += rate * (math.log1p(peak) - crowd.usual_peaks[scale])


@kernel
def usual_peak(history: History, crowd: History, scale: int) -> float:
    windows = min(history.windows, _KEY_MEMORY)
    return float((windows * history.usual_peaks[scale] + math.expm1(crowd.usual_peaks[scale])) / (windows + 1))


@kernel
def usual_share(history: History, crowd: History, channel: int) -> float:
    others = (crowd.sums[channel] + 2 * _FIRST_SHARES[channel]) / (crowd.sums[MESSAGES] + 2)
    own = history.sums[channel] + _BORROWED_MESSAGES * others
    return float(min(own / (history.sums[MESSAGES] + _BORROWED_MESSAGES), 0.99))


@kernel
def set_expected(expected: Expected, history: History, crowd: History, key_age: float, least_peak: float) -> None:
    doubt = 3 / (1 + history.windows)
    for scale in range(len(SCALES)):
        usual = _stabilised(usual_peak(history, crowd, scale)) + doubt
        highest = _stabilised(history.highest_peaks[scale]) - _ORDINARY_RESIDUAL / 2
        expected.volumes[scale] = max(usual, highest, _stabilised(least_peak))
    for channel in range(VOLUME + 1, FEATURES):
        share = max(usual_share(history, crowd, channel), _LEAST_SHARES[channel])
        if channel in (STRANGERS, NETWORKS):
            share += (1 - share) * 0.5 * math.exp(-key_age / _SETTLING_IN)
        expected.shares[channel] = share
        expected.allowed_residuals[channel] = max(history.highest_residuals[channel] - _ORDINARY_RESIDUAL, 0.0)
