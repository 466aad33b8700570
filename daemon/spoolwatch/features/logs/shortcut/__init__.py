"""A quicker way through a backlog of Postfix's or Exim's log, which changes no result.

Most messages are uneventful: accepted, queued, delivered and removed within one chunk, with nothing else said of them.
Kernels find these, and their events are made by the column, with no call for each line.
"""
