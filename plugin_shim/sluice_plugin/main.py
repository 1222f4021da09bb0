"""The `sluice-plugin` command. `-classad` runs at every job start, so imports wait until they are needed."""

import gc
import os
import sys

USAGE = """\
usage: sluice-plugin -classad
       sluice-plugin -infile FILE -outfile FILE [-upload]
HTCondor runs this program. To move files yourself, use `sluice cp`."""


def main() -> None:
    open_standard_streams()
    gc.set_threshold(50_000)  # imports and ads make many objects and no garbage
    status = _dispatch(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # tearing down the interpreter takes longer than a small transfer


def open_standard_streams() -> None:
    """If one is closed, a file or a socket would take its number, and get what is printed."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["-classad"]:
        from sluice_plugin.advert import advert

        print(advert())
        return 0
    if arguments in (["-h"], ["-help"], ["--help"]):
        print(USAGE)
        return 0
    pairs = [argument for argument in arguments if argument != "-upload"]
    files = dict(zip(pairs[::2], pairs[1::2], strict=False))
    if len(pairs) != 4 or files.keys() != {"-infile", "-outfile"}:
        print(USAGE, file=sys.stderr)
        return 1  # HTCondor reserves 2
    from sluice_plugin.call import serve

    return serve(files["-infile"], files["-outfile"], upload="-upload" in arguments)
