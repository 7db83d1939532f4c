"""The run's folder in memory. What the files mean is left to the real RunFolder."""

import errno
import functools
import json
from collections import Counter

from slurm_nvl.errors import NvlError
from slurm_nvl.model import stored
from slurm_nvl.model.events import parse_events
from slurm_nvl.run.folder import RunFolder


class MemoryFolder(RunFolder):
    def __init__(self, world):
        super().__init__("/runs/1")
        self.files, self.events = {}, []
        self.listings = Counter()  # by second
        self.progress_made = self.checkpoints = 0
        self.trouble = ""  # full, or unreadable too
        self.on_state = lambda: None
        self._world = world
        # Thousands of agents read the same bytes.
        self._parsed = functools.lru_cache(maxsize=8)(lambda read, text: read(self))

    def write(self, name, content, mode=0o644):
        if self.trouble and name != "context.json":
            raise NvlError(f"cannot write {name}: No space left on device.")
        self.files[name] = content
        if name == "state.json":
            self.on_state()

    def stake(self, claim):
        name = f"supervisor.{claim.epoch}"
        return name not in self.files and not self.write(name, stored.dump(claim, versioned=False))

    def record(self, events, output):
        for event in events:
            self.events += parse_events([json.dumps(event.to_dict())])
            self._world.say(f"nvl: {event.message:.200}")

    def progress_stamp(self):
        return self.checkpoints

    def signs_of_progress(self, step):
        return self.progress_made

    def state(self):
        return self._parsed(RunFolder.state, self.files["state.json"])

    def spec(self):
        return self._parsed(RunFolder.spec, self.files["spec.json"])

    def batch_step(self):
        return self._parsed(RunFolder.batch_step, self.files["context.json"])

    def _read(self, name):
        return self.files[name]

    def _names(self):
        self.listings[int(self._world.now)] += 1
        if self.trouble == "unreadable":
            raise OSError(errno.ESTALE, "Stale file handle")
        return self.files

    def _logged(self):
        return self.events
