"""DAGMan files, whose nodes are submit descriptions or GridWay templates."""
