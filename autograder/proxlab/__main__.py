"""The entry point of `python -m proxlab`."""

from proxlab.cli import main

main()
