"""`tidygym score`: one module per subcommand."""
