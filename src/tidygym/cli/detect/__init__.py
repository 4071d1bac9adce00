"""`tidygym detect`: one module per subcommand."""
