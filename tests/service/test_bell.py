import os
import threading

from spoolwatch.service.bell import Bell

FOR_EVER = 3600


def test_a_ring_ends_one_wait_whether_it_comes_before_or_during_it():
    bell = Bell()
    bell.ring()
    bell.ring()
    assert bell.has_rung()
    bell.wait(FOR_EVER)
    assert not bell.has_rung()
    ringer = threading.Timer(0.01, bell.ring)
    ringer.start()
    bell.wait(FOR_EVER)
    ringer.join()
    assert not bell.has_rung()


def test_a_wait_goes_on_until_a_reader_rings():
    bell = Bell()
    reading, writing = os.pipe()
    heard = []

    def read_one():
        heard.append(os.read(reading, 1))
        if heard[-1] == b"!":
            bell.ring()

    bell.listen(reading, read_one)
    os.write(writing, b"ab!!")
    bell.wait(FOR_EVER)
    assert heard == [b"a", b"b", b"!"]
    bell.forget(reading)
    assert not bell.has_rung()
    os.close(reading)
    os.close(writing)
