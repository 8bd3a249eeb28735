"""The commands that show and set up the grid."""
