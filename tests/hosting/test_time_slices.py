import itertools
import threading
import time

from lastword.hosting.worker import TimeSlicer


def test_steps_never_overlap_and_short_ones_get_as_much_time_as_long_ones():
    slicer, steps, finished = TimeSlicer(), [], threading.Event()

    def work(name, seconds):
        while not finished.is_set():
            slicer.acquire()
            steps.append(name)
            time.sleep(seconds)
            steps.append(name)
            if steps.count("long") >= 12:
                finished.set()
        slicer.release()

    threads = [threading.Thread(target=work, args=job) for job in (("short", 0.002), ("long", 0.06))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(len(list(run)) % 2 == 0 for _, run in itertools.groupby(steps))
    assert steps.count("short") > 2 * steps.count("long") > 0
