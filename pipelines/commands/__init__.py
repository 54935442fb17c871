"""The subcommands of `offbeat`. Each parses arguments, calls the library and prints.

Whatever needs PyTorch is imported after the parsing, so that help and a mistyped option are quick.
"""
