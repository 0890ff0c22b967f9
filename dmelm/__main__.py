"""`python -m dmelm` is the `dmelm` command."""

from dmelm.cli.app import main

if __name__ == "__main__":
    main()
