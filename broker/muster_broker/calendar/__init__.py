"""Leases, reservations and fair share: who has each shared resource now, who is next, and who has it when."""
