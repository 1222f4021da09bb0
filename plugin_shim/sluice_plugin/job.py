"""What HTCondor tells a plugin about the job and its slot."""

import os
import pwd
import re
from dataclasses import dataclass

from sluice import TransferError
from sluice_plugin.ads.ad_file import AdFile

CONTENTS = ("", ".")  # the names of `dir/` and `dir/.`


@dataclass(frozen=True)
class Job:
    ad: AdFile
    machine: AdFile

    @classmethod
    def from_environment(cls) -> Job:
        return cls(
            AdFile("job ad", os.environ.get("_CONDOR_JOB_AD")),
            AdFile("machine ad", os.environ.get("_CONDOR_MACHINE_AD")),
        )

    @property
    def shares_account(self) -> bool:
        """Whether the job runs as a slot user or `nobody`, whose files other people's jobs can read."""
        owner = self.ad.text("Owner")
        try:
            return owner is not None and pwd.getpwuid(os.geteuid()).pw_name != owner
        except KeyError:
            return True

    @property
    def keeps_outputs(self) -> bool:
        """A misspelt value fails the download. By the upload, it is not worth the job's work."""
        try:
            return self.ad.flag("SluiceKeepOutputs")
        except TransferError:
            return False

    @property
    def input_names(self) -> set[str]:
        """The names that the job's executable and inputs have in the sandbox."""
        return set(map(name_in_sandbox, [self.ad.text("Cmd") or "", *self.file_list("TransferInput")]))

    @property
    def inputs(self) -> list[str]:
        """All that HTCondor is to bring, in its order."""
        entries = self.file_list("TransferInput")
        for attribute, switch in (("In", "TransferIn"), ("Cmd", "TransferExecutable")):
            if (
                (path := self.ad.text(attribute))
                and path != os.devnull
                and self.ad.flag(switch, default=True)
            ):
                entries.append(path)
        # A site's protected URLs are moved to an attribute for each transfer queue.
        return entries + [url for name in self.ad.names("TransferInputFrom_") for url in self.file_list(name)]

    @property
    def resumes(self) -> bool:
        """Whether HTCondor may have brought files that an earlier run saved on the access point."""
        saves_on_eviction = (self.ad.text("WhenToTransferOutput") or "").upper() == "ON_EXIT_OR_EVICT"
        has_run = bool(self.ad.number("NumJobStarts"))
        return self.ad.number("CheckpointNumber") is not None or (saves_on_eviction and has_run)

    @property
    def checkpoint_prefix(self) -> str | None:
        """How the URLs of its checkpoints' files start."""
        destination = self.ad.text("CheckpointDestination")
        job = (self.ad.text("GlobalJobId") or "").replace("#", "_")
        return f"{destination}/{job}" if destination else None

    @property
    def remaps(self) -> dict[str, str]:
        """`transfer_output_remaps`, in which a backslash escapes `;` and `=`."""
        remaps = {}
        for rule in re.split(r"(?<!\\);", self.ad.text("TransferOutputRemaps") or ""):
            sides = re.split(r"(?<!\\)=", rule, maxsplit=1)
            if len(sides) == 2:
                name, target = (re.sub(r"\\([;=])", r"\1", side.strip()) for side in sides)
                remaps[name] = target
        return remaps

    def file_list(self, name: str) -> list[str]:
        return [entry.strip() for entry in (self.ad.text(name) or "").split(",") if entry.strip()]


def name_in_sandbox(entry: str) -> str:
    return (entry.partition("?")[0] if "://" in entry else entry).rpartition("/")[2]


def scheme_of(url: str) -> str:
    """The part that HTCondor dispatches on: `https` of `name+https://`. Empty for what is not a URL."""
    prefix, separator, _ = url.partition("://")
    return prefix.rpartition("+")[2].lower() if separator and prefix.isprintable() else ""
