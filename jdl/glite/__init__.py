"""JDL proper, with its CREAM, DIRAC and CrossGrid dialects."""
