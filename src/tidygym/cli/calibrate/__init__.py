"""`tidygym calibrate`: one module per subcommand."""
