"""How a batch divides its memory among streams, processes and buffers for the disk."""

from typing import NamedTuple

from sluice.config.schema import Limits
from sluice.config.units import format_size
from sluice.schemes import SCHEMES, Scheme
from sluice.workers.slot import Slot

MB = 1_000_000
_FIRST_PROCESS, _FURTHER_PROCESS = 64 * MB, 36 * MB
_LEAST_BUFFERS, _MOST_BUFFERS = 8 * MB, 160 * MB
_LEAST_FOR_STREAMS = 24 * MB
_WORKER = _FURTHER_PROCESS + _LEAST_BUFFERS
_LARGEST_STREAM = max(scheme.stream_memory for scheme in SCHEMES.values())
LEAST_MEMORY = _FIRST_PROCESS + _LEAST_BUFFERS + _LEAST_FOR_STREAMS
_SHARE_OF_A_MACHINE, _LEAST_OF_A_MACHINE = 1 / 16, 256 * MB


class Budget(NamedTuple):
    """Memory is in bytes."""

    workers: int  # the most that there may be, with the coordinator's own
    stream_memory: int  # for all streams together
    disk_buffers: int  # for each worker
    notes: tuple[str, ...]  # on settings that cannot be met

    @property
    def memory(self) -> int:
        processes = _FIRST_PROCESS + (self.workers - 1) * _FURTHER_PROCESS
        return processes + self.stream_memory + self.workers * self.disk_buffers

    def note_on_streams(self, asked: int | None, scheme: Scheme, by_descriptors: int) -> str | None:
        """If a host cannot have the connections that `limits.streams_per_host` asks for."""
        by_memory = self.stream_memory // scheme.stream_memory
        if not asked or asked <= min(by_memory, by_descriptors):
            return None
        bound = "memory" if by_memory < by_descriptors else "limit on open files"
        return f"limits.streams_per_host is {asked}, but the {bound} allows {min(by_memory, by_descriptors)}"


def plan_budget(slot: Slot, limits: Limits) -> Budget:
    """The streams' part does not depend on the CPUs, so more of those never mean fewer connections."""
    total, notes = _total(slot, limits.memory)
    spare = total - LEAST_MEMORY
    for_streams = spare // 2
    if limits.workers:
        for_streams = max(min(for_streams, spare - (limits.workers - 1) * _WORKER), 0)
    if limits.streams_per_host:
        asked = limits.streams_per_host * _LARGEST_STREAM - _LEAST_FOR_STREAMS
        for_streams = max(for_streams, min(asked, spare))
    spare -= for_streams
    workers = min(limits.workers or slot.cpus, 1 + spare // _WORKER)
    if limits.workers and workers < limits.workers:
        notes.append(
            f"limits.workers is {limits.workers}, but {format_size(total)} of memory allows {workers}"
        )
    spare -= (workers - 1) * _WORKER
    buffers = min(_LEAST_BUFFERS + spare // workers, _MOST_BUFFERS)
    return Budget(workers, _LEAST_FOR_STREAMS + for_streams, buffers, tuple(notes))


def _total(slot: Slot, asked: int | None) -> tuple[int, list[str]]:
    most = max(slot.memory * 3 // 4, LEAST_MEMORY)
    if not asked:
        modest = max(int(slot.memory * _SHARE_OF_A_MACHINE), _LEAST_OF_A_MACHINE)
        return min(modest, most) if slot.is_whole_machine else most, []
    setting = f"limits.memory is {format_size(asked)}"
    if asked < LEAST_MEMORY:
        return LEAST_MEMORY, [f"{setting}, but Sluice may need {format_size(LEAST_MEMORY)}"]
    if asked > most:
        owner = "machine" if slot.is_whole_machine else "slot"
        return most, [f"{setting}, but this {owner}'s {format_size(slot.memory)} allows {format_size(most)}"]
    return asked, []
