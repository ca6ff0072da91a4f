from inweave.cli import run

run()
