"""The submit commands that place a job. Each extends what the user's own description has set."""

import re

from sluice.config.units import format_duration
from sluice_cli.dag.record import GroupRecord
from sluice_cli.dag.text import logical_lines

# How each policy is extended, under both of its spellings. The attributes are defined below.
POLICIES = {
    "requirements": "&& SluiceMayRun",
    "my.requirements": "&& SluiceMayRun",
    "periodic_remove": "|| SluiceGaveUp",
    "my.periodicremove": "|| SluiceGaveUp",
}
# The schedd gives a free claim to the user's job of the highest priority.
PRIORITY_BOOST = 1000

_QUEUE = re.compile(r"(?i)queue(\s+(?![\s=:]).*)?")
# No `?:` here: the negotiator of HTCondor 23.9 matches nothing once it meets one with an undefined left side.
_USES_NODELOCAL = " || ".join(
    f'regexp("nodelocal://", MY.{name}, "i") =?= true'
    for name in ("TransferInput", "OutputDestination", "TransferOutputRemaps", "CheckpointDestination")
)
_WRITES_NODELOCAL = (
    'regexp("nodelocal://", MY.OutputDestination =?= undefined ? MY.TransferOutputRemaps'
    ' : MY.OutputDestination, "i") =?= true'
)
_HELD_BY_NODELOCAL = (
    'JobStatus == 5 && member(HoldReasonCode, {12, 13}) && regexp("nodelocal://", HoldReason, "i")'
)
# An output that a crashed job has not made would hold it, and hide its exit status. HTCondor 25 overlooks
# that in a failed job's FailureFiles. On 23 they would also hide why an input failed.
_EXIT_STATUS_FIRST = (
    f"MY.SluiceSparesFailure = ({_WRITES_NODELOCAL}) && MY.TransferOutput =!= undefined"
    ' && !regexp("Version: 2[34][.]", "$$(CondorVersion)")',
    "MY.SluiceFailureFiles = SluiceSparesFailure ? TransferOutput : undefined",
    "MY.SluiceSuccessCode = SluiceSparesFailure ? 0 : undefined",
    "MY.FailureFiles = $(MY.FailureFiles:SluiceFailureFiles)",
    "if ! defined success_exit_code",
    "  MY.JobSuccessExitCode = $(MY.JobSuccessExitCode:SluiceSuccessCode)",
    "endif",
)
# Before 25 the held job is removed at the schedd's next look. The reason takes its status to the POST script.
_CRASHED = (
    f"JobStatus == 5 && HoldReasonCode == 12 && ({_WRITES_NODELOCAL}) && (ExitBySignal || ExitCode != 0)"
)
_ENDED_WITH = "Sluice: the job ended with status "


def status_in(removal_reason: str) -> int | None:
    """That of a job which was removed because it had crashed. A signal is negative."""
    found = re.match(rf"{_ENDED_WITH}(-?[0-9]+)", removal_reason)
    return int(found[1]) if found else None


def insert_before_queue(description: str, commands: str) -> str:
    lines = list(logical_lines(description))
    closing = None  # of a value that spans lines
    for index, line in enumerate(lines):
        if closing:
            closing = None if line.text == closing else closing
        elif opening := re.fullmatch(r"[+\w.]+\s*@=(\S+)", line.text):
            closing = f"@{opening[1]}"
        elif _QUEUE.fullmatch(line.text):
            raw = [each.raw for each in lines]
            return "\n".join([*raw[:index], "", commands, *raw[index:], ""])
    return "\n".join([*(line.raw for line in lines), "", commands, "queue", ""])


def leader_commands(record: GroupRecord) -> str:
    return _lines(
        "ulog_execute_attrs = $(ulog_execute_attrs:Machine) Machine HasFileTransferPluginMethods",
        *_membership(record),
        *_policies(record, may_run="true", stranded="false", why='""'),
    )


def follower_commands(record: GroupRecord) -> str:
    """A job that uses nodelocal:// runs only on the leader's machine; another prefers it for a while."""
    machines = record.latest.machines
    if len(machines) == 1:
        may_run = (
            f'TARGET.Machine == "{machines[0]}" || (!SluiceUsesNodelocal && time() - QDate > {record.wait})'
        )
        stranded = f"time() - EnteredCurrentStatus > {record.wait}"
        why = (
            f"this job needs the nodelocal files that {record.leader} left on {machines[0]}, but that machine"
            f" did not take it within {format_duration(record.wait)}; check that the machine is up and"
            f" matches the job, or run {record.leader} again"
        )
    else:
        may_run, stranded = "!SluiceUsesNodelocal", "true"
        why = (
            f"this job needs nodelocal files from one machine, but {record.leader} ran on {len(machines)};"
            f" make {record.leader} a single job that runs on an execution point"
        )
    why = re.sub(r'[\\"$]', "?", why)  # a node's name may hold what a submit file would act on
    return _lines(
        f"MY.SluiceUsesNodelocal = {_USES_NODELOCAL}",
        f"priority = $(priority:0) + {PRIORITY_BOOST}",
        *_membership(record),
        *_policies(record, may_run, f"SluiceUsesNodelocal && JobStatus == 1 && {stranded}", f'"{why}"'),
    )


def release_description(record: GroupRecord, sets: list[str]) -> str | None:
    """A job for each attempt that may have left files, or None if there is none. The plugin does the work."""
    attempts = record.attempts[-1:] if sets else record.attempts
    places = [f"  {machine} {attempt.scope}" for attempt in attempts for machine in attempt.keepers]
    if not places:
        return None
    why = f"could not release the nodelocal files on $(machine) within {format_duration(record.wait)}"
    return _lines(
        "executable = /bin/true",
        "transfer_executable = false",
        "should_transfer_files = yes",
        f"transfer_input_files = {', '.join(f'nodelocal://{name}/.sluice-release' for name in sets or [''])}",
        'transfer_output_files = ""',
        "request_cpus = 1",
        "request_memory = 128 MB",
        "request_disk = 1 MB",
        # Naming these two stops HTCondor from requiring the access point's own.
        'requirements = TARGET.Machine == "$(machine)" && TARGET.Arch =!= "" && TARGET.OpSys =!= ""',
        f"priority = {PRIORITY_BOOST - 1}",  # the held claim is for the next real node
        # It may take that claim before the node is submitted, and must then pass it on.
        *([f"keep_claim_idle = {record.hold_claim}"] if sets and record.hold_claim else []),
        'MY.SluiceScope = "$(scope)"',
        f"periodic_remove = JobStatus == 5 || (JobStatus == 1 && time() - QDate > {record.wait})",
        f'MY.PeriodicRemoveReason = "Sluice: {why}; they stay until they expire"',
        "queue machine, scope from (",
        *places,
        ")",
    )


def _membership(record: GroupRecord) -> list[str]:
    scope = [f'MY.SluiceScope = "{record.latest.scope}"'] if record.latest.scope else []
    return [*scope, f"keep_claim_idle = {record.hold_claim}"] if record.hold_claim else scope


def _policies(record: GroupRecord, may_run: str, stranded: str, why: str) -> list[str]:
    held = f"{_HELD_BY_NODELOCAL} && time() - EnteredCurrentStatus > {record.wait}"
    ours = f'strcat("Sluice: ", JobStatus == 5 ? HoldReason : {why})'
    crash = f'strcat("{_ENDED_WITH}", ExitBySignal ? -ExitSignal : ExitCode, ". ", HoldReason)'
    commands = [
        f"MY.SluiceMayRun = {may_run}",
        f"MY.SluiceCrashed = ({_CRASHED}) =?= true",
        f"MY.SluiceGaveUp = (SluiceCrashed || ({stranded}) || ({held})) =?= true",
        f"MY.SluiceReason = SluiceCrashed ? {crash} : {ours}",
        "MY.PeriodicRemoveReason = SluiceGaveUp ? SluiceReason : ($(MY.PeriodicRemoveReason:undefined))",
        *_EXIT_STATUS_FIRST,
        "requirements = $(requirements:true)",
        "periodic_remove = $(periodic_remove:false)",
    ]
    for name, extension in POLICIES.items():
        commands += [f"if defined {name}", f"  {name} = ($({name})) {extension}", "endif"]
    return commands


def _lines(*commands: str) -> str:
    return "\n".join(["# Written by `sluice dag`", *commands, ""])
