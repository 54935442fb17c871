"""The subcommands of `offbeat`. Each parses arguments, calls the library and prints."""
