"""The portal's pages: shells that their scripts fill through the REST API."""

from muster_portal.pages.routes import router

__all__ = ["router"]
