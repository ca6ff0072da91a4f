from inweave.cli import main

main()
