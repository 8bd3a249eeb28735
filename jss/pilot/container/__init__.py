"""Running a job in a container, through the site's Apptainer or Singularity."""
