"""One module for each subcommand. A module is named as its command and defines `command`."""
