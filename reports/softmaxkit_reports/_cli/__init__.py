"""The `softmaxkit` command: its arguments, what each subcommand does, and what it prints."""
