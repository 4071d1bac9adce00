"""One module per command. Each only parses arguments, calls the library and returns a report."""
