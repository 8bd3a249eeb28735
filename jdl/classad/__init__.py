"""The ClassAd expression language."""
