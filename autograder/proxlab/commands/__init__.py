"""One module per command. Most entry points return the messages to print."""
