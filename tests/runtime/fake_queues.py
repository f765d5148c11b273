"""Streams that put their work off, and then do it in any order that CUDA would allow."""

import collections
import random


class Graph(list):
    """The items of a capture."""

    def __init__(self):
        self.is_spoilt = False
        #: What its executable takes over: functions to call once that is destroyed.
        self.destructors = []


class Queue:
    def __init__(self, gpu, blocking=False):
        self.gpu = gpu
        #: It takes turns with the default stream.
        self.blocking = blocking
        #: Functions to call, and (queue, count) pairs to wait for.
        self.pending = collections.deque()
        self.done = 0
        #: What is being captured, or None.
        self.captured = None

    @property
    def end(self):
        return self, self.done + len(self.pending)

    def add(self, item):
        (self.pending if self.captured is None else self.captured).append(item)

    def run_to(self, count):
        """Do this queue's first `count` items, and nothing of others' that they don't wait for."""
        while self.done < count:
            item = self.pending.popleft()
            self.done += 1
            if callable(item):
                self.gpu.run(item)
            else:
                item[0].run_to(item[1])


class Queues:
    """`eagerness` is the chance that some queue gets ahead whenever work is added."""

    def __init__(self):
        self.all = []
        self.eagerness = 0
        self.random = random.Random(0)

    def create(self, gpu, blocking=False):
        self.all.append(Queue(gpu, blocking))
        return self.all[-1]

    def add(self, queue, item):
        if queue is queue.gpu.default:
            for other in self.blocking(queue.gpu):
                queue.add(other.end)
        elif queue.blocking and queue.captured is None:
            queue.add(queue.gpu.default.end)
        queue.add(item)
        if self.random.random() < self.eagerness:
            lucky = self.random.choice(self.all)
            lucky.run_to(self.random.randint(lucky.done, lucky.end[1]))

    def blocking(self, gpu):
        return [queue for queue in self.all if queue.blocking and queue.gpu is gpu]

    def drain(self, gpu):
        for queue in self.random.sample(self.all, len(self.all)):
            if queue.gpu is gpu:
                queue.run_to(queue.end[1])
