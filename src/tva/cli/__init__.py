"""The `tva` command. Each subcommand but `run` is a module with `main(arguments)`, imported only when it is called."""
