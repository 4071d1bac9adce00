"""`tidygym train`: one module per subcommand."""
