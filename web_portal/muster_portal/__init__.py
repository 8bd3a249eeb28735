"""The web portal: pages, REST and the BES endpoint. It is a client of its users' agents, and keeps no job state."""
