"""Python environments: reading what a job requires into a recipe, from which the JSS makes one for each platform."""
