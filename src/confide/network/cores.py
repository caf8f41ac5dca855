"""A simulation's sites, dealt over the processor's cores so that they answer side by side, as real ones do."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

import torch

from confide import forks
from confide.errors import RunError
from confide.parties.site import Site

# Past this many, the hub and the lead set the pace.
_MOST_PROCESSES = 8


class Cores(ExitStack):
    """Answers for the sites: in this process, and after `spread` in others too, until it is closed."""

    def __init__(self, sites: dict[str, Site]) -> None:
        super().__init__()
        self._sites = sites
        self._pipes: dict[str, Connection] = {}

    def spread(self) -> None:
        """Take a process for each of torch's threads. The sites must have loaded their records, which needs Polars."""
        threads = torch.get_num_threads()
        count = min(threads, len(self._sites), _MOST_PROCESSES)
        # On a computer with a GPU, torch refuses to take gradients in a fork.
        if count == 1 or not forks.possible() or torch.accelerator.is_available():
            return
        torch.set_num_threads(1)
        self.callback(torch.set_num_threads, threads)
        for names in [list(self._sites)[first::count] for first in range(1, count)]:
            # A site that stayed here too could draw its noise and its masks a second time.
            share = {name: self._sites.pop(name) for name in names}
            self._pipes |= dict.fromkeys(names, self.enter_context(forks.forked(partial(_serve, share))))

    def replies(self, letters: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        """Each site's reply, in the letters' order."""
        try:
            for pipe in {self._pipes[name] for name in letters.keys() & self._pipes}:
                pipe.send({name: letter for name, letter in letters.items() if self._pipes.get(name) is pipe})
            for name, letter in letters.items():
                away = self._pipes.get(name)
                yield name, away.recv_bytes() if away else self._sites[name].handle(letter)
        except (EOFError, ConnectionError):
            raise RunError(
                "A process of the simulation was killed, perhaps for want of memory. "
                "Set OMP_NUM_THREADS=1 to run in one process."
            ) from None


def _serve(sites: Mapping[str, Site], pipe: Connection) -> None:
    while True:
        for name, letter in pipe.recv().items():
            pipe.send_bytes(sites[name].handle(letter))
