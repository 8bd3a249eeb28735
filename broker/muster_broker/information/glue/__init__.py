"""What information systems publish, read into one ad for each computing element."""
