"""`tidygym label`: one module per subcommand."""
