"""The lock files by which a worker learns at once that another on its machine has ended."""

from flask_jobs.database.lock_files import digest_of


class Machine:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._files = {}

    def lock_file(self, worker):
        self._files[worker] = file = _LockFile(self._scheduler.current().process)
        return file

    def has_ended(self, worker):
        file = self._files[worker]
        return file.process.is_dead or not file.is_held

    def ended_workers(self, but=()):
        host = self._scheduler.current().process.host
        return {
            digest_of(worker): file
            for worker, file in self._files.items()
            if file.exists and file.process.host == host and self.has_ended(worker)
            if digest_of(worker) not in but
        }


class _LockFile:
    def __init__(self, process):
        self.process = process
        self.exists = self.is_held = False

    def hold(self):
        self.exists = self.is_held = True

    def close(self):
        self.is_held = False

    def unlink(self, missing_ok=True):
        self.exists = False

    remove = unlink
