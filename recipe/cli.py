"""The former name of `recipe.commands`, which scripts in a cluster's queue may still run."""

from recipe.commands import main

if __name__ == "__main__":
    raise SystemExit(main())
