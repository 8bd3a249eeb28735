"""The site's cache by content, which outlives pilots and is shared by all that see its folder."""
