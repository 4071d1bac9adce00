"""Browser pages for viewing and labelling, built on viser."""
