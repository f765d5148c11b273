"""Streams that put their work off, and then do it in any order that CUDA would allow."""

import collections
import random


class Queue:
    def __init__(self, gpu):
        self.gpu = gpu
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

    def create(self, gpu):
        self.all.append(Queue(gpu))
        return self.all[-1]

    def add(self, queue, item):
        queue.add(item)
        if self.random.random() < self.eagerness:
            lucky = self.random.choice(self.all)
            lucky.run_to(self.random.randint(lucky.done, lucky.end[1]))

    def drain(self, gpu):
        for queue in self.random.sample(self.all, len(self.all)):
            if queue.gpu is gpu:
                queue.run_to(queue.end[1])
