"""Reading what the user asks for, from the command line and from files."""
