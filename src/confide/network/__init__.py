"""How the parties' bytes travel: within a simulation, or over Flower."""
