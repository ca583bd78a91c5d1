"""The commands of `boulder`, a module each: `add_arguments(parser)`, and `main(arguments)`, which imports the rest."""
