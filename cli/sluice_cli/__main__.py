from sluice_cli.main import main

main(prog_name="sluice")
