"""The portal's pages: shells that their scripts fill through the REST API."""
